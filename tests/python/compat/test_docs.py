import re
import textwrap

import numpy as np
import pytest

from support import manual
from support.manual import FENCE, PAGES, ROOT, TESTED_IN, Block, examples_of, run_page, script_of
from waypost import Checkpoint, CheckpointManager

RUN_HERE = [page for page in PAGES if page not in TESTED_IN and examples_of(page)]
EXCERPTS = [block for page in PAGES for block in examples_of(page) if block.excerpt_of]


def case(page):
    seconds = {
        "README.md": 6,
        "docs/as-ray.md": 8,
        "docs/elastic.md": 18,
        "docs/tutorial.md": 8,
    }.get(page, 1)
    is_quick = page in ("docs/checkpoints.md", "docs/searching.md")
    return pytest.param(page, marks=() if is_quick else pytest.mark.slow(seconds=seconds))


@pytest.mark.timeout(400)
@pytest.mark.parametrize("page", [case(page) for page in RUN_HERE])
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    run_page(page, tmp_path)


@pytest.mark.parametrize("block", EXCERPTS, ids=lambda block: block.excerpt_of)
def test_an_excerpt_is_in_its_example(block):
    source, excerpt = (ROOT / block.excerpt_of).read_text(), block.text.partition("\n")[2]
    for piece in excerpt.split("\n...\n"):
        indented = [textwrap.indent(piece.strip("\n"), " " * depth) for depth in (0, 2, 4)]
        assert any(f"\n{each}\n" in source for each in indented), piece


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("python", "import no_such_module"),
        ("sh", "waypost status nowhere | cat"),
        ("", "waypost --help"),
        ("yaml", "# unused.yaml\ncommand: [true]"),
        ("python", "from waypost import tune\ntune.Tuner(lambda config: 1 / 0).fit()"),
    ],
)
def test_an_example_that_fails_or_is_not_run_is_noticed(language, text, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(manual, "examples_of", lambda page: [Block(language, text)])
    with pytest.raises(AssertionError):
        run_page("any", tmp_path)


def test_the_reader_in_the_format_page_reads_nested_and_shared_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(script_of(examples_of("docs/formats.md")), page := {})
    data = {"layers": [{"w": np.arange(50_000.0)}, {"w": np.ones(2, "u1")}], "step": 3}
    saved = CheckpointManager("store").save(Checkpoint.from_dict(data))
    assert repr(page["read_checkpoint"](saved.path)) == repr(data)


def prose_of(path):
    return FENCE.sub("", path.read_text())


def anchors_of(path):
    headings = re.findall(r"^#+ (.+)$", prose_of(path), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def links_of(page):
    """Each relative link as a path and an anchor."""
    targets = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose_of(ROOT / page))
    return [
        (((ROOT / page).parent / name).resolve() if name else ROOT / page, anchor)
        for name, anchor in targets
    ]


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_links_resolve(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links_of(page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {path for path, _ in links_of("README.md")}
    assert [page for page in PAGES[1:] if ROOT / page not in linked] == []


def test_the_page_of_warnings_lists_each_kind_and_no_other():
    call = re.compile(
        r'(?:warn|warn_of_input|warnings\.push_back)\(\s*\{?\s*(?:\.kind = )?"([a-z-]+)",'
    )
    sources = [*ROOT.glob("python/**/*.py"), *ROOT.glob("src/**/*.cpp")]
    given = {kind for path in sources for kind in call.findall(path.read_text())}
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/warnings.md").read_text(), re.MULTILINE)
    assert set(re.findall(r"`(.*?)`", " ".join(rows))) == given
