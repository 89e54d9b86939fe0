from app.experiments.intervals import mean_ratio


def test_ratios_are_geometric_means_with_students_interval():
    assert str(mean_ratio([2, 0.5])) == "1.00"
    assert str(mean_ratio([2, 2, 2, 0])) == "2.00 (2.00–2.00)"
    assert str(mean_ratio([1, 4] * 3)) == "2.00 (0.90–4.44)"  # t is 2.571 at 5 degrees
