"""Many learners at once, whoever runs them."""

from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import pytest

import omm_dsl as omm
from tests.online.cases import SHOPS, sales


@pytest.fixture(scope="module", params=["none", "threads", "processes", "dask"])
def executor(request):
    if request.param == "none":
        yield None
    elif request.param == "threads":
        with ThreadPoolExecutor(3) as pool:
            yield pool
    elif request.param == "processes":
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            yield pool
    else:
        distributed = pytest.importorskip("distributed")
        with (
            distributed.LocalCluster(
                n_workers=2,
                threads_per_worker=1,
                processes=True,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            ) as cluster,
            distributed.Client(cluster) as client,
        ):
            yield client.get_executor()


@pytest.mark.parametrize("settings", [{}, {"rule": "fixed", "batch": "day", "seed": 3}])
def test_each_stream_is_the_run_of_its_own_rows(executor, settings):
    spec = omm.loads(SHOPS)
    frame = sales(120)
    streams = spec.run_by(frame, "shop", executor=executor, **settings)
    assert list(streams.certificates) == list(frame.shop.unique())
    for shop, rows in frame.groupby("shop"):
        alone = spec.run(rows, **settings)
        assert streams.certificates[shop] == alone.certificate
        assert streams.actions.loc[rows.index].equals(alone.actions)


def test_a_sweep_is_its_runs(executor):
    frame = sales(60)
    swept = omm.loads(SHOPS).sweep(frame, seeds=[0, 1], params={"steps": [2, 5]}, executor=executor)
    assert [point for point, _ in swept] == [
        {"steps": steps, "seed": seed} for steps in (2, 5) for seed in (0, 1)
    ]
    for point, result in swept:
        alone = omm.loads(SHOPS, steps=point["steps"]).run(frame, seed=point["seed"])
        assert result.certificate == alone.certificate
        assert result.actions.equals(alone.actions)


def test_a_workers_error_names_the_row(executor):
    frame = sales(12).assign(shop=list("abcdefghijkl"), region=["north", "south"] * 6)
    with pytest.raises(omm.DataError, match="shop=i is one value too many"):
        omm.loads(SHOPS).run_by(frame, "region", executor=executor)
