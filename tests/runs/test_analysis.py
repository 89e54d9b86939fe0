import pytest

from app.runs import charts
from app.runs.analysis import speed_up, speed_up_by_length
from tests.support.made_up import made_up_run


@pytest.mark.parametrize(
    ("acceptance", "length", "published"),
    [
        (0.6, 2, 1.96),
        (0.7, 3, 2.53),
        (0.8, 2, 2.44),
        (0.8, 5, 3.69),
        (0.9, 2, 2.71),
        (0.9, 10, 6.86),
    ],
)
def test_the_prediction_gives_table_1_of_leviathan_et_al(acceptance, length, published):
    assert speed_up(acceptance, length, 0, lambda _: 1) == pytest.approx(published, abs=0.005)


def test_a_runs_forecast_uses_its_own_agreement_and_costs():
    run = made_up_run(kept=[2, 0], length=2, draft_ms=20, verify_ms=140)
    assert run.stats.agreement == pytest.approx(2 / 3, abs=0.01)
    forecast = speed_up_by_length(run)
    assert forecast[0] == 1
    assert forecast[1] == pytest.approx((1 + 2 / 3) / (0.1 + 1.2), abs=0.01)


def test_the_charts_add_up():
    run = made_up_run(kept=[3, 1, 0, 1])
    [by_position] = charts.position_chart(run).series
    assert by_position.ys == pytest.approx([75, 100 / 3, 100], abs=3)
    [times] = charts.time_chart(run).series
    rounds = len(run.rounds) - 1  # the first belongs to the prompt
    expected_ms = [50 + 5 + 160, 30 * rounds, 160 * rounds, rounds]
    assert [1000 * seconds for seconds in times.ys] == pytest.approx(expected_ms)
    long = made_up_run("word " * 5000)
    assert len(charts.speed_chart(long).series[0].xs) <= charts.MAX_POINTS
