"""Prices, in cents."""

COUPONS = {"WELCOME": 10, "STUDENT": 15, "STAFF": 30}
BASE_POSTAGE = {"DE": 390, "FR": 690, "US": 1490}


def format_price(cents):
    return f"{cents // 100}.{cents % 100:02}"


def apply_coupon(cents, coupon):
    return cents - cents * COUPONS.get(coupon.upper(), 0) // 100


def add_vat(cents, percent):
    return round(cents * (100 + percent) / 100)


def compute_postage(country, grams):
    """Return the base rate, which covers 1 kg, plus 200 cents for each additional kilogram, rounded up."""
    if country not in BASE_POSTAGE:
        raise ValueError(f"we do not ship to {country}")
    return BASE_POSTAGE[country] + 200 * ((grams - 1) // 1000)
