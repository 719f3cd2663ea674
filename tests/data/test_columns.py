import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from itrplatform import ItrError, ItrWarning
from itrplatform.table import columns
from itrplatform.table.encoder import encode, learn_column


def column(values, **options):
    return pd.Series(values, name="x", **options)


@pytest.mark.parametrize("rows", [3, 20_000])
def test_columns_are_found_despite_case_and_spaces(rows):
    frame = pd.DataFrame({" Age ": 1, "b": 2, "B": 3, 7: 4}, index=[0] * rows)
    assert columns.select_columns(frame, ["7", "B", "age"]).iloc[0].to_dict() == {"7": 4, "B": 3, "age": 1}
    with pytest.raises(ItrError, match="2 columns named"):
        columns.select_columns(frame, ["b "])
    with pytest.raises(ItrError, match="Did you mean ' Age '"):
        columns.select_columns(frame, ["agee"])


def test_numbers_take_the_usual_spellings_and_name_a_stray_word():
    np.testing.assert_equal(columns.read_numbers(column([" 2.5", "N/A", None, 3])), [2.5, np.nan, np.nan, 3])
    np.testing.assert_equal(columns.read_numbers(column(["Yes", "no", "TRUE"])), [1, 0, 1])
    for stray in ("many", "no", np.inf):
        with pytest.raises(ItrError, match=rf"'x'.*1 row \('b'\).*{stray}"):
            columns.read_numbers(column([2.5, stray], index=["a", "b"]))
    with pytest.raises(ItrError, match="no value"):
        columns.read_flags(column([True, None]))


@given(st.permutations(["Mail", "Mail ", "MAIL", "None", "No", "NA"]))
def test_labels_merge_spellings_in_any_row_order(cells):
    codes, labels = columns.read_labels(column(cells))
    assert labels == ("Mail", "No", "None")
    assert (codes[cells.index("MAIL")], codes[cells.index("NA")]) == (0, -1)
    assert columns.find_label(False, labels, "arm") == 1


def test_arms_and_groups_do_not_depend_on_the_type():
    for cells in ([10, 9, 9], [10.0, 9.0, 9.0], ["10", "9", " 9"]):
        assert columns.read_groups(column(cells)).tolist() == [1, 0, 0]
        assert columns.read_arms(column(cells), ("10", "9")).tolist() == [0, 1, 1]
    with pytest.raises(ItrError, match="Did you mean 'mail'"):
        columns.read_arms(column(["mial"]), ("none", "mail"))


@pytest.mark.parametrize("repeat", [1, 30], ids=["few rows", "many rows"])
@pytest.mark.parametrize(
    ("training", "later", "expected"),
    [
        ([1, 2], ["1.5", None], [1.5, np.nan]),
        ([True, False], ["false", 1.0], [0, 1]),
        (["01234", "90210"], [90210.0, 1234], [1, 0]),
        (pd.Categorical([1, 2]), ["2.0", "1"], [1, 0]),
        (["a", "A"], [" a", "A"], [1, 0]),
        (["a", "b"], [np.nan, np.nan], [np.nan, np.nan]),
        ([None, None], ["a", 1], [np.nan, np.nan]),
        (["31/01/1970", "01/01/1970"], ["01/02/1970", "1970-01-03T12:00"], [31, 2.5]),
        (["1970-01-02", "1970-01-03"], ["1970-01-04 06:00:00", None], [3.25, np.nan]),
        (["2 Jan 1970", "3 Jan 1970"], pd.to_datetime(["1970-01-05", None]), [4, np.nan]),
    ],
)
def test_a_feature_is_read_as_in_training(training, later, expected, repeat):
    features = encode(pd.DataFrame({"X": list(later) * repeat}), [learn_column(column(training).repeat(10))])
    np.testing.assert_equal(features.values[:, 0], expected * repeat)


@pytest.mark.parametrize("cells", [["1", "2", "ten"], ["$5", "$7"], ["01/02/2024", "03/04/2024"]])
def test_a_doubtful_feature_is_not_guessed(cells):
    with pytest.raises(ItrError, match=r"'x'.*row"):
        encode(column(cells).to_frame(), [learn_column(column(cells))])


def test_rare_levels_are_not_stored_and_unseen_ones_are_counted():
    learned = learn_column(column([f"{n}@example.com" for n in range(50)] + ["unknown"] * 20))
    assert learned.levels == ("unknown",)
    with pytest.warns(ItrWarning, match="2 rows of 'x'"):
        encode(column(["a", "b", "unknown"]).to_frame(), [learned])
    assert len(learn_column(column([f"c{n}" for n in range(300)] * 10)).levels) == 300


def test_a_rare_arm_with_a_stray_full_stop_is_refused():
    with pytest.raises(ItrError, match=r"'mail' in 100 rows.* 3 rows \(first: 200, 201, 202\): 'Mail\.'"):
        columns.read_labels(pd.Series(["mail", "none"] * 100 + ["Mail."] * 3, name="arm"))


@pytest.mark.parametrize("arms", [["Buy", "Buy!"] * 50, ["A"] * 100 + ["A+", "A-"]])
def test_punctuation_may_tell_arms_apart(arms):
    assert set(columns.read_labels(pd.Series(arms))[1]) == set(arms)


def test_a_broken_formula_is_no_arm():
    with pytest.raises(ItrError, match=r"spreadsheet error in 1 row \(2\): '#REF!'"):
        columns.read_labels(pd.Series(["mail", "none", "#REF!"]))


def test_absent_columns_are_named_together_and_no_wanted_one_is_suggested():
    with pytest.raises(ItrError, match=r"^Unknown column 'x2'\. Add it to the table\. Also absent: 'x3'\.$"):
        columns.select_columns(pd.DataFrame({"x1": [1]}), ["x1", "x2", "x3"])
