"""The public names for streams, devices and hosts."""

from jgen._driver.batches import BatchError
from jgen._driver.stream_logistic import fit_logistic_stream
from jgen._driver.stream_summary import summarize_stream
from jgen._driver.workers import local_devices

__all__ = ["BatchError", "fit_logistic_stream", "local_devices", "summarize_stream"]
