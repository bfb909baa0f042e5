"""Random first-order networks, against the solver on states."""

import numpy as np

import rxnlang
from tests.random_networks.choices import seeds
from tests.support.generating import assert_agree, on_states, transformed

SPECIES = ("a", "b")


def random_case(seed):
    random = np.random.default_rng(seed)
    is_steady = random.random() < 0.3

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def rate(low=0.2, high=3.0):
        return f"{np.exp(random.uniform(np.log(low), np.log(high))):.3g}"

    def signal():
        shapes = "*(1 + sin(2*t))", "*(t > 0.7)", "*8*exp(-((t - 1.1)/0.05)^2)", "*max(0, 1 - t)"
        return "" if is_steady or random.random() < 0.7 else pick(*shapes)

    def amount():
        mean = rate(0.3, 2)
        draws = f"geometric({mean})", f"poisson({mean})", f"negative_binomial({mean}, 1.7)"
        return pick("1", "1", "2", "binomial(3, 0.4)", "1 + binomial(poisson(1), 0.5)", *draws)

    core, gate = pick(
        ("", "1"),
        (f"off <-> g @ {rate()}{signal()}*off, {rate()}*g", "g"),
        (f"g -> g+1 @ {rate()}*(2 - g); g -> g-1 @ {rate()}*g^2", "(0.1 + g/2)"),
        (f"g, a -> g+1, a+1 @ {rate()}*(g == 0); g, b -> g-1, b+1 @ {rate()}*g", "g"),
    )
    starts = [pick(key, f"{key} = 3", f"{key} ~ poisson(2)") for key in SPECIES]
    lines = [f"species {', '.join(starts)}, off = 1, {pick('g', 'g ~ binomial(1, 0.3)')}", core]
    lines += [f"{key} -> 0 @ {rate(1.2, 4)}*{key}" for key in SPECIES]
    lines.append(f"a -> a + {amount()} @ {rate(1, 6)}{signal()}*{gate}")
    for _ in range(random.integers(1, 4)):
        x, y = random.permutation(SPECIES)
        change = pick(f"{x} -> {y}", f"a, b -> a - 1, b + {amount()}", f"b -> b + {amount()}")
        parent = x if change == f"{x} -> {y}" else "a"
        lines.append(f"{change} @ {rate(0.2, 1 if x == 'b' else 2)}{signal()}*{parent}")
    if random.random() < 0.3:
        lines.append(f"b -> 2 b @ {rate(0.1, 0.3)}*b")
    for _ in range(0 if is_steady else random.integers(3)):
        actions = "a = binomial(a, 0.5)", "b = b + 4", "b = 0", "b = a + poisson(0.3*b + g)"
        lines.append(f"{pick('at 0', 'at 1', 'every 0.8')}: {pick(*actions)}")
    lines += ["observe total = a + b + g", f"observe mix = {pick('a - b', '2*a + 3*b', 'a*b')}"]
    start = pick(None, None, "stationary")
    return rxnlang.parse("\n".join(lines)), None if is_steady else [0, 0.3, 1, 2], start


@seeds(12)
def test_both_representations_agree(seed):
    model, times, start = random_case(seed)
    result = transformed(model, times, 1e-7, start)
    exact = on_states(model, times, tol=1e-9, start=start)
    assert result.error.max() <= 1e-7
    for names in (["a"], ["b"], ["total"], ["mix"], ["b", "a"], ["g", "b"]):
        assert_agree(result, exact, *names)
