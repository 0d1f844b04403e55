import pytest
from helpers import small

from metareg.design.prepare import prepare, read_request


@pytest.fixture
def d():
    return small()


@pytest.fixture
def build():
    def design(formula, data, task="time", **options):
        return prepare(read_request(formula, data, task, **options), data)[1]

    return design
