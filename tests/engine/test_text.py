"""Texts that look the same name the same group."""

import omm_dsl as omm

COMPOSED = "Z\u00fcrich"
DECOMPOSED = "Zu\u0308rich"


def test_both_ways_to_save_an_accent_are_one_group():
    spec = omm.loads(f"""
        context city: text
        action p: {{0, 1}}
        groups G = {{each city, named: city == "{DECOMPOSED}"}}
        loss paid[g in G]: p
    """)
    results = spec.run({"city": [COMPOSED, DECOMPOSED]}).certificate.results
    assert {e.index["g"]: e.rounds for e in results} == {f"city={COMPOSED}": 2, "named": 2}
