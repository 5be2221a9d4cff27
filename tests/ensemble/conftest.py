import pytest


@pytest.fixture(params=["film_model", "shop_model"])
def model(request):
    """A model of explicit ratings, and one of implicit feedback."""
    return request.getfixturevalue(request.param)
