"""Python and the dashboard's script write numbers alike."""

import json

import pytest

from torchpace.dashboard.pages import STATIC
from torchpace.protocol.metrics import BY_UNIT
from torchpace.report.digits import quantity, ratio_of
from torchpace.stats.comparison import Judgement

pytestmark = pytest.mark.xdist_group("browser")

QUANTITIES = [
    (0.0412, "seconds", 3, "41.2 ms"),
    (0.003, "seconds", 3, "3.00 ms"),
    (0.0009996, "seconds", 3, "1.00 ms"),
    (24.31, "seconds", 2, "24 s"),
    (12345.6, "seconds", 3, "12,300 s"),
    (3.2e-11, "seconds", 3, "0.0320 ns"),
    (0, "seconds", 3, "0 ns"),
    (-0.019, "seconds", 2, "-19 ms"),
    (4e6, "bytes", 3, "4.00 MB"),
    (512, "bytes", 3, "512 B"),
    (1234567, "operators", 3, "1,234,567"),
    (68.64, "operators", 3, "68.6"),
    (2.5e-9, "operators", 3, "2.50e-09"),
    (3e20, "operators", 3, "3.00e+20"),
]
RATIOS = [
    (1.123, 1.101, 1.146, "slower", "1.12 (1.10 to 1.15)"),
    (5.14, 4.71, 5.62, "slower", "5.1 (4.7 to 5.7)"),
    (1.06, 1.004, 1.12, "slower", "1.060 (1.004 to 1.120)"),
    (1.02, 1.0004, 1.041, "same", "1.020 (1.000 to 1.041)"),
    (0.035, 0.0291, 0.0412, "faster", "0.035 (0.029 to 0.042)"),
    (2.0, 2.0, 2.0, "slower", "2.00 (exact)"),
    (1.4, 0.02, 90.0, "unsure", "1.4 (very uncertain)"),
]


@pytest.fixture
def script(page):
    scales = {unit: metric.scales for unit, metric in BY_UNIT.items()}
    page.add_script_tag(content=f"const SITE = {json.dumps({'scales': scales})};")
    page.add_script_tag(path=STATIC / "numbers.js")
    return page.evaluate


def test_values(script):
    for value, unit, digits, text in QUANTITIES:
        assert quantity(value, BY_UNIT[unit], digits) == text
        assert script("given => quantity(...given)", [value, unit, digits]) == text


def test_ratios(script):
    for ratio, low, high, verdict, text in RATIOS:
        judgement = Judgement(verdict=verdict, ratio=ratio, low=low, high=high)
        assert ratio_of(judgement) == text
        figure, interval = script("given => ratioParts(given)", judgement.model_dump())
        assert f"{figure} ({interval})" == text
