"""One of two processes of a job: `python -m tests.scale.host NUMBER PORT FOLDER`. It saves what it computes."""

import pickle
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jgen
from tests.scale.cases import CLASSES, gaussian_rows

TIED = jgen.Gaussian("tied")


def job_rows():
    """Sorted by class, so that each host lacks one."""
    x, y = gaussian_rows()
    order = np.argsort(y)
    return x[order], y[order], (np.arange(400) // 100)[:, None]


def message_of(function):
    try:
        function()
    except (ValueError, RuntimeError) as error:
        return str(error)


def compute(number, folder):
    x, y, codes = job_rows()
    own, half = (slice(0, 170), slice(170, 400))[number], slice(200 * number, 200 * number + 200)
    sharding = NamedSharding(jax.make_mesh((4,), ("rows",)), P("rows"))
    bad = x.copy()
    bad[333, 2] = np.inf

    def spread(*arrays):
        return [jax.make_array_from_process_local_data(sharding, array[half]) for array in arrays]

    def stream(x):
        return jgen.summarize_stream(TIED, [(x[own], y[own])], num_classes=CLASSES, across_hosts=True)

    def logistic(**options):
        source = [(x[own], y[own])]
        return jgen.fit_logistic_stream(source, num_classes=CLASSES, across_hosts=True, **options)[0].weights

    checkpoint = folder / "checkpoint"
    with warnings.catch_warnings(action="ignore", category=jgen.ConvergenceWarning):
        logistic(checkpoint=checkpoint, max_steps=2)
        earlier = Path(f"{checkpoint}.{number}").read_bytes()
        logistic(checkpoint=checkpoint, max_steps=4)
    if number == 0:
        # As if this host had been killed before its last write.
        Path(f"{checkpoint}.0").write_bytes(earlier)

    return {
        "stream": stream(x),
        "codes": jgen.merge(jgen.summarize(jgen.Categorical(), codes[own], y[own]), across_hosts=True),
        "logistic": logistic(),
        "resumed": logistic(checkpoint=checkpoint),
        "sharded": jgen.summarize(TIED, *spread(x, y)),
        "sharded logistic": jgen.fit_logistic(*spread(x, y))[0].weights,
        "bad batch": message_of(lambda: stream(bad)),
        "bad shard": message_of(lambda: jgen.summarize(TIED, *spread(bad, y))),
        "bad label": message_of(lambda: jgen.summarize(TIED, *spread(x, y), num_classes=2)),
        "other columns": message_of(lambda: stream(x[:, number:])),
    }


if __name__ == "__main__":
    number, address, folder = int(sys.argv[1]), f"127.0.0.1:{sys.argv[2]}", Path(sys.argv[3])
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(
        address, 2, number, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    (folder / f"{number}.pickle").write_bytes(pickle.dumps(jax.device_get(compute(number, folder))))
    jax.distributed.shutdown()
