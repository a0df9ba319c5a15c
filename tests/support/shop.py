"""A small repository to find one's way around in."""

SHOP = {
    ".gitignore": "*.log\nbuild/\n",
    "README.md": "Call `total` on a cart.\n",
    "shop/__init__.py": "",
    "shop/cart.py": '''\
from shop.tax import vat_rate


class Cart:
    def __init__(self, country: str) -> None:
        self.country = country
        self.prices: list[float] = []

    def total(self) -> float:
        """The sum of the prices, with tax."""
        return sum(self.prices) * (1 + vat_rate(self.country))

    @property
    def owner(self):
        return self._owner

    @owner.setter
    def owner(self, name):
        self._owner = name
''',
    "shop/tax.py": """\
RATES = {"de": 0.19, "fr": 0.2}


def vat_rate(country: str) -> float:
    return RATES[country]
""",
    "shop/checkout.py": """\
from shop.cart import Cart


def charge(cart: Cart) -> str:
    label, amount = "🛒🛒🛒🛒🛒🛒", cart.total()
    return f"{label} {amount}"
""",
    "shop/report.py": """\
class Report:
    def total(self) -> int:
        return 0
""",
    "shop/mail.py": """\
import smtplib


def deliver(recipient, subject, body):
    with smtplib.SMTP("localhost") as smtp:
        smtp.sendmail("shop", recipient, subject + body)
""",
    "shop/accounts.py": """\
import hashlib


def verify(user, password):
    return hashlib.scrypt(password, salt=user.salt) == user.password_hash
""",
    "tests/test_cart.py": """\
from shop.cart import Cart


def test_total():
    assert Cart("de").total() == 0
""",
}


def write_tree(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder
