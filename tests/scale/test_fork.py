import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

# It runs in a process of its own, which has not yet used JAX. An alarm ends a worker that hangs.
PROGRAM = """
import json, os, signal, sys
import jax, numpy as np
import jgen, jgen.sklearn

x, y, family = np.float32([[0], [1], [2], [4], [5], [6]]), np.array([0, 0, 0, 1, 1, 1]), jgen.Gaussian("diag")

def in_worker(call):
    read, write = os.pipe()
    if (worker := os.fork()) == 0:
        signal.alarm(60)
        try:
            outcome = str(call())
        except Exception as error:
            outcome = repr(error)
        os.write(write, outcome[:1000].encode())
        os._exit(0)
    os.close(write)
    os.waitpid(worker, 0)
    return os.read(read, 4000).decode()

before = in_worker(lambda: jgen.fit(family, x, y).predict(x))
model, estimator, key = jgen.fit(family, x, y), jgen.sklearn.GaussianNB().fit(x, y), jax.random.key(0)
jgen.save(sys.argv[1], model)
calls = {
    "fit": lambda: jgen.fit(family, x, y),
    "fit under jit": lambda: jax.jit(lambda x: jgen.fit(family, x, y, num_classes=2))(x),
    "summarize": lambda: jgen.summarize(family, x, y),
    "summarize_incomplete": lambda: jgen.summarize_incomplete(family, lambda f: jgen.summarize(f, x, y)),
    "summarize_stream": lambda: jgen.summarize_stream(family, [(x, y)], num_classes=2),
    "merge": lambda: jgen.merge(model.summary, model.summary),
    "estimate": lambda: jgen.estimate(family, model.summary),
    "update": lambda: jgen.update(model, x, y),
    "with_class_prior": lambda: jgen.with_class_prior(model, [0.1, 0.9]),
    "fit_em": lambda: jgen.fit_em(family, x, y),
    "fit_logistic": lambda: jgen.fit_logistic(x, y),
    "fit_logistic_stream": lambda: jgen.fit_logistic_stream([(x, y)], num_classes=2),
    "cross_validate": lambda: jgen.cross_validate(family, x, y, folds=2),
    "leave_one_out": lambda: jgen.leave_one_out(family, x, y),
    "load": lambda: jgen.load(sys.argv[1]),
    "save": lambda: jgen.save(sys.argv[1], model),
    "predict": lambda: model.predict(x),
    "sample": lambda: model.sample(key, y),
    "impute": lambda: model.impute(x),
    "log_evidence": lambda: model.log_evidence(),
    "sklearn fit": lambda: jgen.sklearn.LogisticRegression().fit(x, y),
    "sklearn partial_fit": lambda: estimator.partial_fit(x, y),
    "sklearn predict": lambda: estimator.predict(x),
}
after = {name: in_worker(call) for name, call in calls.items()}
print(json.dumps({"before": before, "after": after, "parent": str(model.predict(x))}))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This platform cannot fork")
def test_a_forked_worker_works_or_says_to_use_spawn(tmp_path):
    command = [sys.executable, "-c", PROGRAM, tmp_path / "model.jgen"]
    found = json.loads(subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, check=True).stdout)
    assert found["before"] == found["parent"] == "[0 0 0 1 1 1]"
    assert {name: outcome for name, outcome in found["after"].items() if "spawn" not in outcome} == {}
