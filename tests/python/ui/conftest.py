import functools

import pytest

import waypost
from support import chart_searches
from support.page_helpers import Page, start_chromium


@pytest.fixture(scope="module")
def browser():
    with start_chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    opened = Page(browser)
    yield opened
    assert opened.complaints() == []


@pytest.fixture(scope="session")
def searched(tmp_path_factory):
    """Gives the results of a search in `chart_searches`, which runs only once."""
    storage = tmp_path_factory.mktemp("charts")

    @functools.cache
    def results_of(name):
        waypost.init(num_cpus=2)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TUNE_DISABLE_AUTO_CALLBACK_LOGGERS", "1")
            return getattr(chart_searches, name)(storage)

    return results_of
