"""`omm playground`: a web page on which to write a spec, watch it run, and play against it.

The page is built with NiceGUI, and has three panes: write.py, watch.py and fight.py. A *visitor* is
one open page. Whatever compiles or plays a spec is a *job* (jobs.py), which runs in a worker
process under limits on time and memory (workers.py).
"""
