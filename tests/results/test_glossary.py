"""One glossary for pages, tooltips and the manual."""

from pathlib import Path

from dcorlab.results import glossary


def test_the_manual_has_every_term_in_the_same_words_and_no_other():
    page = (Path(__file__).parents[2] / "docs" / "glossary.md").read_text(encoding="utf-8")
    entries = [" ".join(each.split()) for each in page.split("\n\n") if each.startswith("**")]
    assert sorted(entries) == sorted(f"**{term.name}**: {term.meaning}" for term in glossary.TERMS)


def test_a_term_is_found_once_and_not_inside_another():
    text = "Partial dCor² is 0.2 (0.1 to 0.3); mutual kNN and partial dCor² agree."
    found = [(term.name, text[start:end]) for term, start, end in glossary.find(text)]
    assert found == [
        ("Partial dCor²", "Partial dCor²"),
        ("95% interval", "(0.1 to 0.3)"),
        ("mutual kNN", "mutual kNN"),
    ]
