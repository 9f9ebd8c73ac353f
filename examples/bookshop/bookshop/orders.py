import asyncio

from bookshop.pricing import add_vat, format_price


def format_invoice(cart, settings):
    lines = [f"{copies} x {book.title}" for book, copies in cart.books.items()]
    total = format_price(add_vat(cart.total, settings.vat_percent))
    return [settings.name, *lines, f"Total: {total} {settings.currency}"]


def send_confirmation(cart, address, mailer):
    mailer.send(address, f"Thank you for your order of {format_price(cart.total)}")


async def send_confirmation_async(cart, address, mailer):
    await asyncio.to_thread(send_confirmation, cart, address, mailer)
