import pytest
from markdown_it import MarkdownIt

from torchpace._util.text import parse_seconds, parse_share
from torchpace.protocol.metrics import metric_of
from torchpace.report.compare_document import compare_document
from torchpace.report.digits import quantity, ratio_of
from torchpace.report.markdown import to_markdown
from torchpace.report.terminal import print_document
from torchpace.stats.comparison import Comparison, Judgement, Report, Revision


def case(name, verdict, ratio=1.0, **more):
    numbers = {"ratio": ratio, "low": ratio - 0.02, "high": ratio + 0.02, "after": ratio / 100}
    return Comparison(name=name, verdict=verdict, threshold=0.05, before=0.01, **numbers, **more)


def document(*cases):
    before, after = (Revision(label=label, commit="0") for label in ("main", "<b>topic"))
    return compare_document(Report(before=before, after=after, cases=cases))


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((1.12345, 1.10111, 1.14602), "1.12 (1.10 to 1.15)"),
        ((1.00123, 0.99511, 1.00742), "1.001 (0.995 to 1.008)"),
        ((6.1234, 5.5, 6.81), "6.1 (5.5 to 6.9)"),
        ((0.01234, 0.0111, 0.0137), "0.0123 (0.0111 to 0.0137)"),
        ((1.6, 1.04, 2.3), "1.60 (1.04 to 2.30)"),
        ((0.95, 0.901, 0.99965), "0.9500 (0.9010 to 0.9997)"),
        ((2, 2, 2), "2.00 (exact)"),
    ],
)
def test_a_ratio_has_the_digits_that_its_interval_supports(numbers, text):
    fields = dict(zip(("ratio", "low", "high"), numbers, strict=True))
    assert ratio_of(Judgement(verdict="slower", **fields)) == text


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [(0.0123456, "seconds", "12.3 ms"), (0.00099996, "seconds", "1.00 ms"), (0, "bytes", "0 B"),
     (9_440_000, "bytes", "9.44 MB"), (1234, "operators", "1,234"), (-0.25, "unit", "-0.250")],
)  # fmt: skip
def test_a_value_gets_a_readable_unit(value, unit, text):
    assert quantity(value, metric_of("case", unit)) == text


def test_the_times_shown_agree_with_the_verdict_where_the_raw_medians_drifted(capsys):
    drifted = case("drifted", "slower", 1.06, batch=15)
    drifted.before, drifted.after, drifted.low, drifted.high = 0.0106, 0.0099, 1.001, 1.12
    print_document(document(drifted))
    text = " ".join(capsys.readouterr().out.split())
    assert "slower 10.6 ms 11.2 ms 1.06" in text
    assert "1,420 to 1,330 samples a second" in text


def test_the_table_leads_with_the_largest_slowdown(capsys):
    print_document(
        document(
            case("steady", "same"),
            case("open", "unsure", 1.04, budget_needed=75),
            case("better", "faster", 0.5),
            case("bad", "slower", 1.2),
            case("[red]worse", "slower", 2.0, output_differs=True),
        )
    )
    text = capsys.readouterr().out
    places = [text.index(name) for name in ("[red]worse", "bad", "better", "open", "steady")]
    assert places == sorted(places)
    assert "--budget 75s should settle it" in text
    assert "the output differs" in text
    assert "Geometric mean of 5 times: 1.05" in text


def test_a_leak_comes_before_the_slowdown_that_it_causes(capsys):
    leak = Comparison(
        name="leak", check="growth_resident", verdict="slower", threshold=0.1, before=0, after=65e3
    )
    print_document(document(case("call", "slower", 1.3), leak))
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith("slower")]
    assert [row.split()[-1] for row in rows] == ["leak", "call"]


@pytest.mark.parametrize(
    "hostile", ["a|b", "<img src=x>", "`x` ``y``", "[a](http://b) *c* _d_", "x\\|y", "&lt; @team"]
)
def test_users_text_stays_text_in_markdown(hostile):
    text = to_markdown(document(case(hostile, "slower", 2, reason=hostile)))
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    cells = [token for token in tokens if token.type == "inline"]
    assert {child.type for cell in cells for child in cell.children} <= {
        *("text", "code_inline", "strong_open", "strong_close")
    }
    shown = ["".join(c.content for c in cell.children).replace("\u2060", "") for cell in cells]
    assert shown.count(hostile) == 2


def test_markdown_fits_in_a_comment_and_keeps_what_changed():
    many = [case(f"case{number}" * 10, "same") for number in range(3000)]
    text = to_markdown(document(*many, case("culprit", "slower", 2)))
    assert len(text) < 65_536
    assert "culprit" in text
    assert "more cases did not fit" in text


def test_thresholds_and_budgets_are_read_as_people_type_them():
    assert {parse_share(text) for text in ("5%", " 5 % ", "0.05", ".05", 0.05)} == {0.05}
    assert {parse_seconds(text) for text in ("120", "120s", "2m", "2 MIN", 120)} == {120}
    for text in ("5", "0", "-5%", "2,5%", "nan", "", True):
        with pytest.raises(ValueError, match="write"):
            parse_share(text)
    with pytest.raises(ValueError, match="such as 20s"):
        parse_seconds("soon")


def test_only_a_change_gets_more_digits_to_show_that_it_excludes_1():
    interval = {"ratio": 1.012, "low": 1.0004, "high": 1.0248}
    assert ratio_of(Judgement(verdict="same", **interval)) == "1.012 (1.000 to 1.025)"
    assert "(1.000" in (shown := ratio_of(Judgement(verdict="slower", **interval)))
    assert "(1.000 " not in shown
