"""The role that each kind of column gets, and the numbers that it gives."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from convexdml import GMML, load, tables
from convexdml.tables import TableEncoder

N = 120
RNG, ROWS = np.random.default_rng(0), np.arange(N)
NOISE = RNG.normal(size=N)
DAYS = pd.Timestamp("2014-06-24") + pd.to_timedelta(RNG.integers(1500, size=N), unit="D")
SINCE_1970 = (DAYS - pd.Timestamp(0)).days.to_numpy()


def table(name, values):
    return pd.DataFrame({name: values, "noise": NOISE[: len(values)]})


def encoded(values, later=None, **options):
    encoder = TableEncoder(**options).fit(table("x", values))
    return encoder.transform(table("x", values if later is None else later))[:, 0]


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        *((name, ROWS, "id") for name in ("id", "Unnamed: 0", "index", "row", "row_no", "n")),
        ("n", np.delete(np.arange(N + 1), 40), "id"),
        ("n", ROWS + 1000 * (ROWS > 60), "id"),
        ("n", RNG.permutation(2 * N)[:N], "id"),
        ("n", np.where(ROWS == 7, np.nan, ROWS), "id"),
        ("n", ROWS[::-1].astype(str), "id"),
        ("Unnamed: 0", ROWS % 40, "row number"),
        ("customerID", ROWS // 4, "id"),
        ("patient", [f"P{row % 12}" for row in ROWS], "id"),
        ("account_number", 7919 * (ROWS % 30), "id"),
        ("customer_id", np.where(ROWS % 17, ROWS // 4, -1), "id"),
        ("customer_id", pd.Categorical(ROWS // 4), "id"),
        ("patient", pd.Categorical([f"P{row % 12}" for row in ROWS]), "id"),
        *((name, 7 * (ROWS // 4), "id") for name in ("MRN", "subj", "donor_no", "movieid")),
        ("driver", ROWS // 4, "id"),
        ("player", [f"A{row % 30}" for row in ROWS], "id"),
        ("driver", ["yes", "no"] * 60, "category"),
        ("id_cliente", 7 * (ROWS // 4), "id"),
        ("ID_ratio", 7 * (ROWS // 4), "number"),
        ("year", 1900 + ROWS, "number"),
        ("year", ROWS, "id"),
        ("score", [f"{row % 3}:{row % 4}" for row in ROWS], "category"),
        ("shutter", ["1/500", "1/1000", "1/2000"] * 40, "category"),
        ("customer", pd.Categorical(["new", "known"] * 60), "category"),
        ("customer", pd.Categorical([0.5, 1.5] * 60), "category"),
        ("product_id", pd.Categorical(ROWS // 4), "category"),
        ("lines_of_code", 37 * ROWS, "number"),
        ("sku", [f"{37 * row:05}" for row in ROWS], "id"),
        ("note", [f"called {row} times" for row in ROWS], "text"),
        ("x", ["?", "NA", ""] * 40, "empty"),
        ("source", ["survey"] * N, "constant"),
        ("store_id", ROWS % 5, "category"),
        ("customer", ["new", "known"] * 60, "category"),
        ("zip", 95600 + ROWS % 30, "category"),
        ("city", [f"city {row % 40}" for row in ROWS], "category"),
        ("rooms", ["1", "2", "3+"] * 40, "category"),
        ("term", ["6 months", "1 year", "2 years"] * 40, "category"),
        ("seat", [f"{row % 20}{'ABC'[row % 3]}" for row in ROWS], "category"),
        ("version", ["1.2.10", "1.3.11"] * 60, "category"),
        ("price", np.sort(RNG.choice(10**6, N, replace=False)), "number"),
        ("age", np.sort(RNG.integers(18, 80, N)), "number"),
        ("hour", ROWS % 24, "number"),
        ("atomic number", RNG.integers(1, 40, N), "number"),
        ("refractive index", 1 + ROWS / 200, "number"),
        ("paid", RNG.integers(1000, size=N), "number"),
    ],
)
def test_roles(name, values, role):
    assert TableEncoder().fit(table(name, values)).roles_ == [role, "number"]


def test_no_count_of_a_wide_table_is_an_id():
    counts = RNG.poisson(RNG.lognormal(4, 2, 20_000), (30, 20_000))
    assert TableEncoder().fit(pd.DataFrame(counts).add_prefix("gene")).set_aside_ == {}


def test_options_overrule_the_roles():
    frame = table("id", ROWS).assign(town=["a", "b"] * 60)
    encoder = TableEncoder(use=["id"], ignore=["noise"], categories=False).fit(frame)
    assert (encoder.features_, encoder.set_aside_) == (["id"], {"noise": "ignored", "town": "text"})


@pytest.mark.parametrize(
    "spell",
    [
        *("%Y-%m-%d", "%Y%m%dT000000", "%Y%m%d", "%d-%b-%y", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"),
        *("%m/%d/%y 12:00 AM", "%B %d, %Y", "%d %b %Y", "%Y/%m/%d 00:00:00", "%a, %d %b %Y"),
        *("%Y%m%d000000", "%Y-%b-%d", "%Y-%m-%d 02:00:00+02"),
        "%Y-%m-%dT02:00:00+02:00",
    ],
)
def test_a_date_is_its_days_since_1970(spell):
    assert_array_equal(encoded(DAYS.strftime(spell)), SINCE_1970)
    assert_array_equal(encoded(DAYS.strftime(spell), later=DAYS), SINCE_1970)


@pytest.mark.parametrize(
    "dates",
    [
        DAYS,
        DAYS.date,
        DAYS.tz_localize("UTC"),
        DAYS.to_period("D"),
        DAYS.strftime("%Y%m%d").astype(int),
    ],
)
def test_typed_dates(dates):
    assert_array_equal(encoded(dates), SINCE_1970)


@pytest.mark.parametrize("spell", ["%m/%Y", "%m-%Y", "%Y-%m", "%b %Y"])
def test_a_month_is_its_first_day(spell):
    assert_array_equal(encoded(DAYS.strftime(spell)), SINCE_1970 - DAYS.day + 1)


@pytest.mark.parametrize("spell", ["%H:%M", "%H:%M:%S", "%I:%M %p", None])
def test_a_time_of_day_is_a_fraction_of_a_day(spell):
    times = pd.date_range("2020-01-01", periods=N, freq="11min")
    assert_allclose(encoded(times.strftime(spell) if spell else times.time), 11 * ROWS / 1440)
    assert_allclose(encoded(times.strftime("%H:%M"), later=["6:00", "9:00 pm"]), [0.25, 0.875])


def test_the_order_of_day_and_month_is_the_columns_the_fits_or_is_asked():
    either = ["01/02/1970", "03/01/1970"]
    with pytest.raises(ValueError, match=r"column 'x': '01/02/1970'.*--day-first"):
        encoded(either)
    assert encoded(either, day_first=False).tolist() == [1, 59]
    assert encoded([*either, "13/01/1970"]).tolist() == [31, 2, 12]
    assert encoded(["13/01/1970", "14/01/1970"], later=either).tolist() == [31, 2]
    with pytest.raises(ValueError, match="'01/13/1970' is not a date"):
        encoded([*DAYS[:50].strftime("%d/%m/%Y"), "01/13/1970"])


@pytest.mark.parametrize(
    "spell", ["{} bhp", "{}kg", "{} kilograms", "${:,.2f}", "EUR {}", "{} %", "{:,} €", "{} zł"]
)
@pytest.mark.parametrize("gap", ["?", None, "unit"])
def test_a_unit_comes_off_and_a_gap_gets_the_median(spell, gap):
    values = 1000.5 + 7 * ROWS
    gap = spell.format(0).replace("0.00", "").replace("0", "") if gap == "unit" else gap
    cells = [gap, *map(spell.format, values[1:])]
    assert_array_equal(encoded(cells), [np.median(values[1:]), *values[1:]])


def test_two_units_are_an_error_that_names_both():
    kilos = [f"{row}.5 kg" for row in ROWS]
    with pytest.raises(ValueError, match="'x' was in 'kg' in the fit, but is in 'g'"):
        encoded(kilos, later=["12000 g"])
    with pytest.raises(ValueError, match=r"'x' is in '\$' and in '¥'"):
        encoded([f"{'$¥'[row % 2]}{row}.50" for row in ROWS])
    assert encoded(kilos, later=["3 Kgs", "4"]).tolist() == [3, 4]


def test_a_sum_of_money_may_be_in_thousands_or_millions():
    sums = ["$407K", "$1.2M", "$950", "-$2.5B", "($3K)"]
    assert encoded(sums).tolist() == [407e3, 1.2e6, 950, -2.5e9, -3e3]
    assert encoded(["€1,25M", "€30K"]).tolist() == [1.25e6, 30e3]
    with pytest.raises(ValueError, match=r"'\$1,200K' is not a finite number"):
        encoded([*sums, "$1,200K"])


def test_thousands_are_not_mixed_with_ones():
    views = [f"{row}.5k" for row in ROWS[1:]]
    with pytest.raises(ValueError, match="'x' is in 'k' and in 'ones'"):
        encoded(["950", *views])
    assert encoded(["0", *views])[:2].tolist() == [0, 1.5]


def test_the_fits_decimal_mark_is_remembered(tmp_path):
    frame, later = table("x", [f"{row}.{row:03},5" for row in 1 + ROWS]), table("x", ["7.854"])
    model = GMML(random_state=0).fit(frame, ROWS % 2)
    model.save(tmp_path / "m")
    for copy in (model, load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert copy.encoder_.transform(later)[0, 0] == 7854
    assert encoded(["1.5", "2.25"], later=["7.854", "1,200"]).tolist() == [7.854, 1200]
    assert encoded(["1,5", "2,25"], later=["7.854", "0.5"]).tolist() == [7.854, 0.5]


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize(
    ("counts", "levels"),
    [
        ({"AA": 40, "Aa": 40, "aa": 40}, ["AA", "Aa", "aa"]),
        ({"AA": 95, "Aa": 22, "aa": 3}, ["AA", "Aa", "aa"]),
        ({"Berlin": 60, "Rome": 50, "berlin": 4, " ROME ": 1, "Rome.": 5}, ["Berlin", "Rome"]),
        ({"yes": 70, "no": 49, "No": 1}, ["yes", "no"]),
    ],
)
def test_which_spellings_are_one_level(counts, levels, dtype):
    frame = table("x", pd.Series(np.repeat(list(counts), list(counts.values())), dtype=dtype))
    encoder = TableEncoder().fit(frame)
    assert encoder.levels_ == [levels]
    assert (encoder.transform(frame)[:, 1:].sum(axis=1) == 1).all()


@pytest.mark.parametrize(("n_levels", "size"), [(300, 20), (1500, 3)])
def test_every_level_has_its_indicator(n_levels, size):
    cities = pd.DataFrame({"city": [f"city {k}" for k in range(n_levels)] * size})
    rows = TableEncoder().fit_transform(cities)
    assert scipy.sparse.issparse(rows) == (n_levels > 1000)
    assert (scipy.sparse.csr_array(rows).argmax(axis=1) == np.arange(len(cities)) % n_levels).all()


def test_polars_gives_what_pandas_gives():
    columns = {"id": ROWS, "town": ["a", "b", None] * 40, "day": DAYS.to_numpy(), "x": NOISE}
    ours, theirs = pd.DataFrame(columns), pl.DataFrame({**columns, "day": list(DAYS.date)})
    models = [GMML(random_state=0).fit(frame, ROWS % 2) for frame in (ours, theirs)]
    assert models[1].encoder_.roles_ == ["id", "category", "date", "number"]
    assert_allclose(models[1].transform(theirs), models[0].transform(ours))


def test_a_lazy_frame_is_refused_with_the_way():
    with pytest.raises(ValueError, match=r"X\.collect\(\)"):
        GMML().fit(pl.LazyFrame({"x": NOISE}), ROWS % 2)


def test_columns_are_matched_by_name():
    frame = table("town", ["a", "b"] * 60).assign(id=ROWS)
    encoder = TableEncoder().set_output(transform="pandas").fit(frame)
    other = frame[["noise", "town"]].rename(columns=str.upper).assign(more=1)
    pd.testing.assert_frame_equal(encoder.transform(other), encoder.transform(frame))
    assert list(encoder.transform(other)) == ["noise", "town=a", "town=b"]


@pytest.mark.parametrize("names", [[2019, 2020], [400.5, 401.5], ["mass", 2020]])
def test_numbers_are_names_too(names, tmp_path):
    frame = table("x", NOISE**2).set_axis(names, axis=1)
    model = GMML(random_state=0).fit(frame, ROWS % 2)
    model.save(tmp_path / "m")
    for later in (frame[names[::-1]], frame.assign(more=1), pd.DataFrame(frame.to_numpy())):
        assert_allclose(load(tmp_path / "m").transform(later), model.transform(frame))


def test_a_rare_level_is_not_new():
    encoder = TableEncoder().fit(table("town", ["rare", *["a"] * 119]))
    later = pd.DataFrame({"town": ["rare", "b", "A", None], "noise": [0, 0, 50, np.nan]})
    assert encoder.unfamiliar(later).tolist() == [
        "",
        "town is new",
        "noise is far out of range",
        "",
    ]


def test_ids_that_repeat_give_groups():
    frame = table("customer_id", ROWS // 4).assign(order_id=ROWS // 2, id=ROWS)
    assert_array_equal(TableEncoder().fit(frame).groups(frame), ROWS // 4)
    crossed = frame.assign(product_id=ROWS % 23)
    assert_array_equal(TableEncoder().fit(crossed).groups(crossed), ROWS // 4)
    crossed = crossed.rename(columns={"customer_id": "shop_id"})
    with pytest.raises(ValueError, match=r"'shop_id'.*'product_id' repeat.*--group"):
        TableEncoder().fit(crossed).groups(crossed)


def test_read_gives_a_files_cells(tmp_path):
    (tmp_path / "t").write_text("Spring survey\n\nid;mass\n007;1,5\n008;2,5\n009;3\n")
    frame = tables.read(tmp_path / "t")
    assert frame.loc[4].to_dict() == {"id": "007", "mass": "1,5"}
    assert TableEncoder().fit_transform(frame).ravel().tolist() == [1.5, 2.5, 3]


def test_text_that_begins_as_parquet_does_is_text(tmp_path):
    (tmp_path / "t").write_text("PAR1,PAR2\n1,2\n3,4\n")
    assert tables.read(tmp_path / "t").to_dict("list") == {"PAR1": ["1", "3"], "PAR2": ["2", "4"]}


@pytest.mark.parametrize("name", ["price_index", "reynolds_number"])
def test_a_measurement_that_is_named_like_a_counter_stays_a_number(name):
    measured = np.random.default_rng(0).integers(500, 900_000, 300)
    assert TableEncoder().fit(pd.DataFrame({name: measured, "x": 0.5})).set_aside_ == {}
    counted = pd.DataFrame({name: np.sort(measured), "x": 0.5})
    assert TableEncoder().fit(counted).set_aside_ == {name: "id"}


def test_dates_that_may_begin_with_a_short_year_are_not_guessed():
    days = pd.Series(pd.date_range("2019-11-01", periods=200))
    with pytest.raises(ValueError, match="may begin with its year"):
        TableEncoder().fit(pd.DataFrame({"when": days.dt.strftime("%y-%m-%d")}))
    read = TableEncoder().fit_transform(pd.DataFrame({"when": days.dt.strftime("%d-%m-%y")}))
    np.testing.assert_array_equal(np.diff(np.ravel(read)), 1)
