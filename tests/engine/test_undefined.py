"""Rounds in which an expression has no value."""

import pytest

import omm_dsl as omm


@pytest.mark.parametrize(
    "amount", ["clip(log(x), -1, 1)", "clip(sqrt(x), 0, 1)", "clip((x + 1) / (x + 1), 0, 1)"]
)
def test_an_expression_without_a_value_names_its_row(amount):
    spec = omm.loads(f"context x: real\naction a: {{0, 1}}\nloss paid when x < 5: a * {amount}")
    with pytest.raises(omm.DataError, match="row 2: an expression of 'x' has no value"):
        spec.run({"x": [1.0, -1.0]})


def test_it_does_no_harm_where_its_coordinate_is_closed():
    spec = omm.loads(
        "context x: real\naction a: {1}\nloss paid when x > 0: a * clip(sqrt(x), 0, 3)"
    )
    (entry,) = spec.run({"x": [4.0, -1.0]}).certificate.results
    assert (entry.rounds, entry.mean) == (1, 2)
