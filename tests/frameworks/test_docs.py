import pytest

from support.manual import TESTED_IN, run_page


@pytest.mark.parametrize("page", [page for page in TESTED_IN if TESTED_IN[page] == "frameworks"])
def test_a_pages_examples_run(page, tmp_path):
    run_page(page, tmp_path)
