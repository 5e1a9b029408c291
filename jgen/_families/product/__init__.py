"""The `Product` family."""

from jgen._families.product.family import Product, ProductDensity

__all__ = ["Product", "ProductDensity"]
