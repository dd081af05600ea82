from solvers.measure import timed_beside


def test_the_unit_is_the_median_of_runs_before_and_after_each_job():
    calls, units = [], iter([9.0, 1.0, 2.0])

    def job():
        calls.append("job")
        return len(calls)

    def unit():
        calls.append("unit")
        return next(units)

    assert timed_beside(job, unit, 2)[1:] == (2.0, 4)
    assert calls == ["unit", "job", "unit", "job", "unit"]
