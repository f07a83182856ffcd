import re
from pathlib import Path


def test_the_examples_run_and_say_what_the_page_claims():
    page = (Path(__file__).parents[2] / "docs" / "statistics.md").read_text(encoding="utf-8")
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page, flags=re.DOTALL):
        exec(example, names)
    assert names["test"].p_value == 0.001
    assert names["encoder"].weight.grad.any()
    low, high = names["grouped"].interval()
    assert low < 0 < high
