"""JAX computes in other processes only, since it makes one unsafe to fork."""

import dataclasses
import json
import textwrap
from pathlib import Path

import pytest
from interrupted import EXAMPLES, cloned, output_of_search_over, paused_and_moved, python, run

from waypost import tune

STEPS = 5


def train(config):
    import jax
    import jax.numpy as jnp
    import optax

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True)
    class Training:
        params: dict
        opt_state: tuple
        key: jax.Array
        optimizer: optax.GradientTransformation = dataclasses.field(metadata={"static": True})

    def loss(params, key):
        x = jax.random.normal(key, (8, 4)) * jax.random.bernoulli(key, 0.7, (8, 4))
        return jnp.mean((x @ params["w"] - x.sum(axis=1)) ** 2)

    @jax.jit
    def step(old):
        key, batch_key = jax.random.split(old.key)
        gradients = jax.grad(loss)(old.params, batch_key)
        updates, opt_state = old.optimizer.update(gradients, old.opt_state, old.params)
        return Training(optax.apply_updates(old.params, updates), opt_state, key, old.optimizer)

    optimizer = optax.chain(
        optax.inject_hyperparams(optax.adamw)(config["lr"], weight_decay=config["decay"]),
        optax.scale_by_schedule(optax.linear_schedule(config["scale"], 0, 10)),
    )
    params = {"w": jnp.zeros(4)}
    state = {"training": Training(params, optimizer.init(params), jax.random.key(0), optimizer)}
    tune.track(state=state)
    for _ in tune.steps(STEPS):
        state["training"] = now = step(state["training"])
        hyperparams = now.opt_state[0].hyperparams
        hyperparams["learning_rate"] /= 2
        tune.report(
            {
                "w": json.dumps(now.params["w"].tolist()),
                "lr": float(hyperparams["learning_rate"]),
                "decay": float(hyperparams["weight_decay"]),
                "count": int(now.opt_state[1].count),
            }
        )


CONFIG = {"lr": 0.5, "decay": 0.25, "scale": 1.0}


@pytest.mark.slow(seconds=8)
def test_paused_and_moved_it_ends_with_the_same_weights(tmp_path):
    unbroken = run(train, tmp_path / "unbroken", CONFIG)
    resumed = paused_and_moved(train, tmp_path, CONFIG, at=2)
    assert (resumed.metrics["w"], resumed.metrics["count"]) == (unbroken.metrics["w"], STEPS)
    (file,) = Path(resumed.checkpoint.path).glob("*.safetensors")
    contents = file.read_bytes()
    header = json.loads(contents[8 : 8 + int.from_bytes(contents[:8], "little")])
    vectors = [
        each for each in header.values() if (each.get("dtype"), each.get("shape")) == ("F32", [4])
    ]
    assert len(vectors) == 3  # The weights and Adam's two moments.


def test_a_clone_has_its_own_injected_values_and_static_fields(tmp_path):
    donor, clone = cloned(train, tmp_path, CONFIG, {"lr": 0.125, "decay": 0.75, "scale": 0.0}, at=2)
    assert (clone.metrics["lr"], clone.metrics["decay"]) == (0.125 / 2**STEPS, 0.75)
    assert (clone.metrics["w"], clone.metrics["count"]) == (donor.metrics["w"], STEPS)


def test_registered_classes_come_back_from_a_checkpoint(tmp_path):
    source = """
        import jax, jax.numpy as jnp, optax, safetensors.numpy, waypost

        @jax.tree_util.register_pytree_node_class
        class Layer:
            def __init__(self, w, name): self.w, self.name = w, name
            def tree_flatten(self): return (self.w,), self.name
            @classmethod
            def tree_unflatten(cls, name, children): return cls(*children, name)

        layer = Layer(jnp.arange(3.0), "old")
        optimizer = optax.inject_hyperparams(optax.sgd)(optax.linear_schedule(1, 0, 5), 0.9)
        tree = {"layer": layer, "opt": optimizer.init(layer)}
        saved = waypost.Checkpoint(waypost.Checkpoint.from_dict(tree).to_directory("saved"))
        assert jax.tree.structure(saved.to_dict()) == jax.tree.structure(tree)
        into = saved.load_into({"layer": Layer(jnp.zeros(3), "new")})["layer"]
        assert (into.w.tolist(), into.name) == ([0, 1, 2], "new")
        assert list(safetensors.numpy.load_file(saved.to_safetensors("out", "layer"))) == ["0"]
        try:
            saved.load_into({"layer": Layer(jnp.zeros(4), "new")})
        except waypost.UsageError as error:
            print(error)
    """
    assert "'layer/0' is float32 of shape (4,)" in python(
        "-c", textwrap.dedent(source), cwd=tmp_path
    )
    without_the_class = "import waypost; print(waypost.Checkpoint('saved').to_dict()['layer'])"
    assert "{0: Array([0., 1., 2.]" in python("-c", without_the_class, cwd=tmp_path)


def test_classes_that_the_script_registers_are_pytrees_in_its_trials(tmp_path):
    source = """
        import dataclasses
        from jax import tree_util
        from waypost import tune

        @dataclasses.dataclass
        class Record:
            w: int
            name: str = "static"
            dropped: int = 0
        tree_util.register_dataclass(Record, ["w"], ["name"], ["dropped"])

        class Box:
            def __init__(self, w): self.w = w
            def tree_flatten(self): return (self.w,), None
            @classmethod
            def tree_unflatten(cls, _, children): return cls(*children)

        def with_keys(box): return [(tree_util.GetAttrKey("w"), box.w)], None

        @tree_util.register_pytree_node_class
        class Plain(Box): pass

        @tree_util.register_pytree_with_keys_class
        class Keyed(Box): tree_flatten_with_keys = with_keys

        class Apart(Box): pass
        tree_util.register_pytree_with_keys(Apart, with_keys, Apart.tree_unflatten)

        def train(config):
            tree = tree_util.tree_map(lambda w: 2 * w, [Record(1), Plain(2), Keyed(3), Apart(4)])
            pairs = tree_util.tree_leaves_with_path(tree)
            return {"leaves": " ".join(f"{tree_util.keystr(path)}={w}" for path, w in pairs)}

        (result,) = tune.Tuner(train, run_config=tune.RunConfig("run", ".", verbose=0)).fit()
        assert result.error is None, result.error
        assert result.metrics["leaves"] == train({})["leaves"]
        print(result.metrics["leaves"])
    """
    output = python("-c", textwrap.dedent(source), cwd=tmp_path)
    assert "[0].w=2 " in output and "[2].w=6 [3].w=8" in output


@pytest.mark.parametrize("start", ["jax.numpy.ones(2)", "jax.devices()"])
def test_a_module_that_has_started_jax_is_spawned(tmp_path, start):
    module = f"""
        import jax
        {start}
        def train(config): return {{"answer": int(jax.numpy.ones(3).sum())}}
    """
    output = output_of_search_over(module, tmp_path)
    assert "because loading the trainable started JAX" in output and "answer 3" in output


@pytest.mark.slow(seconds=14)
@pytest.mark.timeout(600)
def test_the_example(tmp_path):
    assert "Its accuracy is 0.9" in python(EXAMPLES / "with_jax.py", tmp_path, cwd=tmp_path)
