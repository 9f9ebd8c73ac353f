from bookshop.pricing import apply_coupon


def test_coupon_subtracts_percentage():
    assert apply_coupon(1000, "student") == 850


def test_unknown_coupon_is_ignored():
    assert apply_coupon(1000, "FREE") == 1000
