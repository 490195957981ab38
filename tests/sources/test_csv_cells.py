"""A CSV cell is published as a number only if it can mean nothing else."""

import csv
import io
import math

import pytest

import hubpub
from tests.folders import write

ANSWERS = [
    *("(1,2)", "(3)", "(1.25)", "3-", "1,2", "1,234", "1,234.5", "1 000", "1'000", "+5", "1.", ".5", "007", "1e5"),
    *("-", "None", "N/A", "null", "NAN", "１２", "٣", "−5", "1_000", "50%", "1/2"),
    *("9007199254740993", "3.14159265358979323846", "1e+400", "1e-400", "9" * 5000),
]


@pytest.fixture
def pushed(cli, tmp_path):
    def push(columns, *options, delimiter=",", table="metrics"):
        text = io.StringIO()
        rows = ((step, *cells) for step, cells in enumerate(zip(*columns.values(), strict=True), 1))
        csv.writer(text, delimiter=delimiter).writerows([("step", *columns), *rows])
        log, out = write(tmp_path / "run/log.csv", text.getvalue()), tmp_path / "out"
        done = cli("push-generations", log, "--to-dir", out, *options)
        assert done.code == 0, done.err
        published = list(hubpub.read_rows(out, table))
        return {name: [row[name] for row in published] for name in columns}, done.err

    return push


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_what_may_be_an_answer_stays_exact_text(pushed, delimiter):
    columns = {"prompt": ["a", "b"], "reward": ["0.5", "1"]}
    texts = {f"beside_a_number_{at}": [cell, "4"] for at, cell in enumerate(ANSWERS)}
    texts |= {f"alone_{at}": [cell, cell] for at, cell in enumerate(ANSWERS)}
    published, _ = pushed(columns | texts, delimiter=delimiter, table="generations")
    assert published == columns | texts | {"reward": [0.5, 1.0]}


def test_what_programs_print_is_a_number(pushed):
    numbers = {"1e-05": 1e-5, "1E-05": 1e-5, "1e+16": 1e16, "2.5e10": 2.5e10, "0.50": 0.5, "1.234": 1.234, " 7": 7}
    numbers |= {"0.30000000000000004": 0.1 + 0.2, "1.000000000000000056e-01": 0.1, "0.29999999999999999": 0.3}
    numbers |= {"5e-324": 5e-324, "-Infinity": -math.inf, "inf": math.inf, "NaN": math.nan, "-0": -0.0, "": None}
    published, _ = pushed({"value": list(numbers)})
    assert list(map(repr, published["value"])) == [repr(x if x is None else float(x)) for x in numbers.values()]


@pytest.mark.parametrize("delimiter", [";", "\t", ","])
def test_decimal_commas_are_read_except_in_answers(pushed, delimiter):
    texts = {"answer": ["1,2", "3"], "reward_model.ground_truth": ["1,2", "None"], "tokens": ["1.200", "900"]}
    published, said = pushed({"reward": ["0,5", "1"], "lr": ["1,234", "1E-05"], **texts}, delimiter=delimiter)
    assert published == {"reward": [0.5, 1.0], "lr": [1.234, 1e-5], **texts}
    assert "line 2: `tokens` is not a plain number" in said


def test_beside_both_marks_a_column_must_show_its_own(pushed):
    published, said = pushed({"reward": ["0,5"], "loss": ["1.25"], "tokens": ["1.200"]}, delimiter=";")
    assert published == {"reward": [0.5], "loss": [1.25], "tokens": ["1.200"]} and "`tokens` is not a plain" in said


@pytest.mark.parametrize(("delimiter", "value"), [(";", 1.2), (",", "1,2")])
def test_without_a_measurement_only_semicolons_show_a_decimal_comma(pushed, delimiter, value):
    assert pushed({"reward": ["1"], "x": ["1,2"]}, delimiter=delimiter)[0]["x"] == [value]


def test_beside_a_models_text_a_pair_is_no_sign_of_a_decimal_comma(pushed):
    columns = {"completion": ["a", "b"], "reward": ["0", "1"], "point": ["1,2", "3,10"]}
    assert pushed(columns, delimiter=";", table="generations")[0]["point"] == ["1,2", "3,10"]


def test_a_step_is_a_count_however_it_is_written(tmp_path):
    log, out = write(tmp_path / "log.csv", 'step,loss\n1e2,0.5\n"1,000",0.4\n"1,000,000",0.3\n'), tmp_path / "out"
    hubpub.push_generations(log, to_dir=out)
    assert [row["global_step"] for row in hubpub.read_rows(out, "metrics")] == [100, 1000, 1_000_000]


@pytest.mark.parametrize("name", ["reward", "run a - train/reward", "payoff"])
@pytest.mark.parametrize("cell", ["None", "-", "NA", "#DIV/0!"])
def test_a_missing_reward_is_null(pushed, name, cell):
    published, said = pushed({name: ["0.5", cell]}, *(["--reward-column", name] if name == "payoff" else []))
    assert published[name] == [0.5, None] and f"line 3: cells such as {cell} among the numbers of `{name}`" in said


@pytest.mark.parametrize("cells", [["1", "(3)"], ["", "50%"], ["0.5", "0,5"], ["1", "1,234"], ["", "+1"], ["1", "err"]])
def test_a_reward_that_stays_text_is_reported(pushed, cells):
    published, said = pushed({"reward": cells, "loss": ["1", "2"]})
    assert published["reward"] == [cell or None for cell in cells]
    assert "line 3: `reward` is not a plain number" in said and "no curve" in said
