"""Which type and notation a column gets, and what its cells then mean."""

import numpy as np
import pytest

from healsplit_flwr.data.schema import decide_forms, read_columns
from healsplit_flwr.errors import HealSplitError

NAN = np.nan
MANY = [f"{n}.5" for n in range(12)]


def read(cells, declared=None):
    columns = {"x": np.array(cells, object)}
    forms, warnings = decide_forms(columns, {"x": declared} if declared else {}, "t.csv")
    values, causes = read_columns(columns, forms)
    return forms["x"], values["x"].tolist(), " ".join([*warnings, *causes.values()])


@pytest.mark.parametrize(
    ("cells", "values", "said"),
    [
        (["12\u202f500", "1\u2019250", "1\u00a0000.5", "1,23,456"], [12500, 1250, 1000.5, 123456], ""),
        (["\u22124", "\uff11\uff12", "1e3", 7], [-4, 12, 1000, 7], ""),
        (["1.234.567", "2.000", 2.125], [1234567, 2000, 2.125], ""),
        (["1", "#DIV/0!", "-inf", np.inf, "#VALUE!"], [1, NAN, NAN, NAN, NAN], "4 cells count as gaps"),
        (["<0.3", "≥ 90", *MANY], [0.3, 90], "2 cells count as the number itself"),
        ([*["Unknown"] * 5, *MANY], [NAN] * 5, "5 cells count as gaps: 'Unknown'. If they are codes"),
        (["oops", *MANY], [NAN], "the x 'oops' is not a number"),
        (["48.000", "12.500"], [48, 12.5], "as decimals, and not as thousands"),
    ],
)
def test_numbers(cells, values, said):
    form, found, remarks = read(cells)
    assert form.type == "number" and said in remarks and bool(said) == bool(remarks)
    np.testing.assert_equal(found[: len(values)], values)


@pytest.mark.parametrize(
    "cells",
    [
        ["1970-02-01", "1970-01-31T12:00:00Z"],
        ["1970-02-01 05:30:00+05:30", "1970-01-31 07:00-0500"],
        ["01/02/1970", "31/01/1970 12:00"],
        ["2/1/70", "1/31/70 12:00 PM"],
        ["01.02.1970", "1970/01/31 12:00"],
        ["1 Feb 1970", "January 31, 1970 12:00"],
    ],
)
def test_dates_are_days_since_1970(cells):
    form, values, _ = read(cells)
    assert (form.type, form.doubt, values) == ("date", "", [31, 30.5])


def test_a_declared_date_may_be_eight_digits():
    assert read([19700201, "19700103"], "date")[1:] == ([31, 2], "")


def test_a_year_of_two_digits_is_warned_of():
    assert "1 cells count as dates from 1969 to 2068: '31/12/45'" in read(["31/12/45", "31/12/1945"])[2]


@pytest.mark.parametrize(
    ("cells", "declared", "values"),
    [
        (["01067", "10115"], None, ["01067", "10115"]),
        (["<50", "50", ">50", "?"], None, ["<50", "50", ">50", ""]),
        (["1.2.3", "1.2.4"], None, ["1.2.3", "1.2.4"]),
        (["250.1", "250.10", "3.0", 3], "category", ["250.1", "250.10", "3", "3"]),
        (["007", "012"], "number", [7, 12]),
    ],
)
def test_codes_stay_apart_unless_they_are_declared_numbers(cells, declared, values):
    assert read(cells, declared)[1:] == (values, "")


def test_a_date_with_two_meanings_is_settled_by_the_file_or_doubted():
    assert "01/02/2024 could have the day or the month first" in read(["01/02/2024", "03/04/2024"])[0].doubt
    columns = {"a": np.array(["01/02/2024"], object), "b": np.array(["12/31/2024"], object)}
    assert decide_forms(columns, {}, "")[0]["a"].notation == "12/31/2024"


def test_a_column_of_codes_does_not_set_the_decimal_mark():
    columns = {"x": np.array(["1.250", "2.5"], object), "picks": np.array(["1,2", "3"], object)}
    with pytest.raises(HealSplitError, match=r"columns\.categories"):
        decide_forms(columns, {}, "")
    assert decide_forms(columns, {"picks": "category"}, "")[0]["x"].notation == "1234.5"


@pytest.mark.parametrize("shape", ["${}", "{}%", "{} kg", "({})", "{}-"])
def test_amounts_with_a_unit_or_an_accountants_minus_are_doubted(shape):
    cells = [*MANY[:6], *map(shape.format, MANY[6:])]
    assert f"like {shape.format('10.5')!r}. Write plain numbers" in read(cells)[0].doubt
    assert not read(cells, "category")[0].doubt and not read([f"P{n}" for n in range(20)])[0].doubt


def test_a_few_common_steps_with_a_unit_are_categories():
    steps = ["< 1 year", "1 year", *(f"{n} years" for n in range(2, 10)), "10+ years"]
    assert not read(steps * 20)[0].doubt and read(steps * 2)[0].doubt
