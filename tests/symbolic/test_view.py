import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import sympy
from scipy import stats
from sympy import Symbol, symbols

from rxnlang import ModelError, UnsupportedError, example, parse

GENE = """
m -> m+1 @ G*kappa; m -> m-1 @ delta_m*m
p -> p+1 @ gamma*m; p -> p-1 @ (delta_p + lambda)*p
"""
TELEGRAPH = """
species off = 1, on, m
off <-> on @ k_on*off, k_off*on; on -> on + m @ k*on; m -> 0 @ delta*m
"""
BURSTS = "p -> p + geometric(b) @ k; p -> p-1 @ d*p"
BISTABLE = "x -> x+1 @ 6 + 6*x^2; x -> x-1 @ 11*x + x^3"
G, kappa, delta_m, gamma, delta_p, lam = symbols("G kappa delta_m gamma delta_p lambda")
k, k_on, k_off, delta, a, b, c, d = symbols("k k_on k_off delta a b c d")
m, p, x, t, A, B, C = symbols("m p x t A B C")


def same(first, second):
    return sympy.cancel(first - second) == 0


def test_rates_are_plain_symbols_as_written():
    view = parse(GENE).symbolic
    assert view.odes == {"m": G * kappa - delta_m * m, "p": gamma * m - (delta_p + lam) * p}
    assert view.propensities == [G * kappa, delta_m * m, gamma * m, (delta_p + lam) * p]
    assert view.stoichiometry == sympy.Matrix([[1, -1, 0, 0], [0, 0, 1, -1]])
    assert view.jacobian == sympy.Matrix([[-delta_m, 0], [gamma, -delta_p - lam]])
    assert view.diffusion == sympy.diag(G * kappa + delta_m * m, gamma * m + (delta_p + lam) * p)
    assert view.symbols["lambda"] == lam
    assert pickle.loads(pickle.dumps(view)).odes == view.odes


def test_names_that_sympy_uses_are_the_users():
    view = parse("S -> S+1 @ I*N; S -> S-1 @ gamma*E*S").symbolic
    assert view.odes["S"].free_symbols == set(symbols("S I N gamma E"))


def test_mass_action_is_a_falling_factorial_or_a_power():
    view = parse("2 x -> 0 @ mass_action(k)").symbolic
    assert view.propensities == [k * x * (x - 1)]
    assert view.odes["x"] == -2 * k * x**2


def test_bursts_enter_by_their_moments():
    view = parse(BURSTS).symbolic
    assert view.stoichiometry[0, 0] == sympy.Function("geometric")(b)
    assert view.odes["p"] == b * k - d * p
    assert same(view.diffusion[0, 0], k * (b + 2 * b**2) + d * p)
    assert view.fano("p") == 1 + b


def test_variables_time_and_events_are_shown():
    view = parse("var V = 1; V' = a*V; x -> x+1 @ V*sin(t); every 2: V = V/2").symbolic
    assert view.odes == {"x": Symbol("V") * sympy.sin(t), "V": a * Symbol("V")}
    assert view.jacobian == sympy.Matrix([[0, sympy.sin(t)], [0, a]])
    assert "between events" in str(view.odes)


def test_derivatives_are_defined_at_zero_and_at_kinks():
    slope = parse("x -> x+1 @ hill(x, 2, a) + abs(x - 3) + floor(x) + mod(x, 5)").symbolic.jacobian
    assert slope[0, 0].subs(a, 2).subs(x, 0) == 0
    assert slope[0, 0].subs({a: 2, x: 4}) == sympy.Rational(2 * 4 * 4, 20**2) + 2


@pytest.mark.parametrize(
    ("rate", "derivative"),
    [
        ("hillr(x, a, b)", -(a**b) * b * x ** (b - 1) / (a**b + x**b) ** 2),
        ("sqrt(x) + pi*log10(x)", 1 / (2 * sympy.sqrt(x)) + sympy.pi / (x * sympy.log(10))),
        ("a^x", a**x * sympy.log(a)),
        ("factorial(x)", sympy.factorial(x) * sympy.digamma(x + 1)),
    ],
)
def test_derivatives_are_exact_and_free_of_numerical_guards(rate, derivative):
    assert parse(f"x -> x+1 @ {rate}").symbolic.jacobian[0, 0] == derivative


def test_a_mean_with_no_formula_is_a_sum_or_an_integral():
    view = parse("x -> x + sqrt(poisson(k)) @ 1; p -> p + exp(-gamma(2, k)) @ 1").symbolic
    assert view.odes["x"].has(sympy.Sum)
    counts = np.arange(60)
    expected = np.sqrt(counts) @ stats.poisson(3).pmf(counts), 1 / 16
    assert [float(rate.subs(k, 3).evalf()) for rate in view.odes.values()] == pytest.approx(
        expected
    )


def test_noise_where_a_conserved_total_cancels_in_a_rate():
    text = "species A = 9, B, m; A <-> B @ A, 2*B; 0 <-> m @ 2*(A + B), m; observe y = A + m"
    view = parse(text).symbolic
    assert (view.fano("m"), view.fano("y")) == (1, sympy.Rational(20, 24))


def test_conservation_laws_are_positive_and_follow_the_start():
    model = parse("species A = 2, B = 3, C; A + B <-> C @ A*B, C")
    assert set(model.symbolic.conservation_laws) == {sympy.Eq(A + C, 2), sympy.Eq(B + C, 3)}
    assert sympy.Eq(A + C, 8) in model.set(A=8).symbolic.conservation_laws
    dimers = parse("species A = 2*k, B; 2 A <-> B @ mass_action(1), B").symbolic
    assert dimers.conservation_laws == [sympy.Eq(A + 2 * B, 2 * k)]


@pytest.mark.parametrize(
    ("event", "count"),
    [
        ("A = A - 1, B = B + 1", 1),
        ("A = A + 1", 0),
        ("let n = poisson(1), A = A - n, B = B + n", 1),
    ],
)
def test_conservation_laws_hold_across_events(event, count):
    view = parse(f"species A = 9, B; A <-> B @ A, B; at 1: {event}").symbolic
    assert view.conservation_laws == [sympy.Eq(A + B, 9)] * count


def test_master_equation_holds_for_the_poisson_law():
    equation = parse("x -> x+1 @ k; x -> x-1 @ d*x").symbolic.master_equation
    poisson = sympy.Lambda((x, t), (k / d) ** x / sympy.factorial(x))
    assert equation.lhs == sympy.Function("P")(x, t).diff(t)
    assert sympy.expand(equation.rhs.replace(sympy.Function("P"), poisson).subs(x, 4)) == 0


def test_master_equation_sums_over_bursts():
    change = parse(BURSTS).symbolic.master_equation.rhs.subs({b: 4, k: 2, d: 1, p: 3})
    change = change.replace(sympy.Sum, lambda term, j: sum(term.subs(j[0], n) for n in range(4)))
    law = sympy.Lambda((x, t), (x + 1) * sympy.Rational(4, 5) ** x)
    assert change.replace(sympy.Function("P"), law) == 0


def test_linear_noise_equations():
    equations = parse(GENE).symbolic.lna
    variance, covariance = Symbol("Var[m]"), Symbol("Cov[m,p]")
    assert list(equations) == ["m", "p", "Var[m]", "Cov[m,p]", "Var[p]"]
    assert equations["Var[m]"] == G * kappa + delta_m * m - 2 * delta_m * variance
    assert same(equations["Cov[m,p]"], gamma * variance - (delta_m + delta_p + lam) * covariance)


def test_moment_equations():
    m1, m2, m3 = (Symbol(f"E[{key}]") for key in ("x", "x^2", "x^3"))
    linear = parse("x -> x+1 @ k; x -> x-1 @ d*x").symbolic.moments(3)
    assert same(linear["E[x^3]"], k * (3 * m2 + 3 * m1 + 1) - d * (3 * m3 - 3 * m2 + m1))
    assert not linear.note
    view = parse("x -> x-1 @ x^2").symbolic
    assert view.moments(2)["E[x^2]"] == m2 - 2 * m3
    assert view.moments(2).note == "not closed"
    assert same(view.moments(2, "normal")["E[x^2]"], m2 - 2 * (3 * m2 * m1 - 2 * m1**3))
    assert same(view.moments(2, "log-normal")["E[x^2]"], m2 - 2 * (m2 / m1) ** 3)
    assert view.moments(1, "low_dispersion")["E[x]"] == -(m1**2)


@pytest.mark.parametrize(
    ("closure", "moment"),
    [
        ("normal", lambda n: sympy.hermite_prob(n, 3 / sympy.I).expand() * sympy.I**n),
        ("lognormal", lambda n: sympy.Integer(3) ** n * 2 ** (n * n)),
        ("low_dispersion", lambda n: sympy.Integer(3) ** n),
    ],
)
def test_each_closure_is_exact_for_its_own_law(closure, moment):
    view = parse("x -> x-1 @ x^4").symbolic
    law = {Symbol(f"E[x^{n}]" if n > 1 else "E[x]"): moment(n) for n in range(1, 7)}
    assert view.moments(3, closure)["E[x^3]"].subs(law) == view.moments(3)["E[x^3]"].subs(law)


def test_noise_of_gene_expression():
    view = parse(GENE).symbolic
    mean = G * kappa * gamma / (delta_m * (delta_p + lam))
    fano = 1 + gamma / (delta_m + delta_p + lam)
    assert view.steady_states() == [{"m": G * kappa / delta_m, "p": mean}]
    assert (view.fano("m"), view.fano("p")) == (1, fano)
    assert view.noise()[1, 1] == mean * fano
    assert view.noise()[0, 1] == G * kappa / delta_m * (fano - 1)


def test_noise_of_the_telegraph_gene():
    view = parse(TELEGRAPH + "observe genes = on + 2*off").symbolic
    assert view.fano("m") == 1 + k * k_off / ((k_on + k_off) * (k_on + k_off + delta))
    assert same(view.fano("genes"), k_on * k_off / ((k_on + k_off) * (k_on + 2 * k_off)))
    with pytest.raises(ModelError, match="Did you mean 'm'"):
        view.fano("M")


def test_noise_below_poisson():
    assert parse("x -> x+1 @ k - c*d*x; x -> x-1 @ (1-c)*d*x").symbolic.fano("x") == 1 - c


def test_noise_with_feedback_agrees_with_the_numeric_solver():
    text = "param k = 30, K = 5; 0 <-> m @ k*hillr(p, K, 1), m; 0 <-> p @ 2*m, p"
    view, numeric = parse(text).symbolic, parse(text).lna().to_xarray()["covariance"]
    assert np.array(view.noise().subs(view.values), float) == pytest.approx(numeric.values)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (BISTABLE, [{"x": 1}, {"x": 2}, {"x": 3}]),
        ("species A = 2, B = 2, C; A + B <-> C @ A*B, C", [{"A": 1, "B": 1, "C": 1}]),
        ("x -> x+1 @ k", []),
        ("x -> x+1 @ 0.5; x -> x-1 @ 0.1*x", [{"x": 5}]),
        (
            "species A = 9, B = 1, C; A + B -> 2 B @ A*B; B -> C @ B",
            [{"A": A, "B": 0, "C": 10 - A}],
        ),
        ("param k = -2; x -> x+1 @ -k; x -> x-1 @ x", [{"x": -k}]),
    ],
)
def test_steady_states(text, expected):
    assert parse(text).symbolic.steady_states() == expected


def test_steady_state_with_rounded_start_values():
    view = example("enzyme").symbolic
    (state,) = view.steady_states()
    assert [state[key].subs(view.values) for key in "SECP"] == [0, 120, 0, 301]


def test_noise_needs_one_stable_state():
    view = parse(BISTABLE).symbolic
    with pytest.raises(UnsupportedError, match="2 steady states"):
        view.noise()
    low, middle, _ = view.steady_states()
    assert view.noise(state=low)[0, 0] == 6
    with pytest.raises(UnsupportedError, match="stable"):
        view.noise(state=middle)
    with pytest.raises(UnsupportedError, match="stable"):
        parse("x -> x+1 @ k*x").symbolic.noise()


@pytest.mark.parametrize("rate", ["k*exp(-x)", "k*hillr(x, 2, a)", "k/(1 + x^4)", "3/(1 + x^6)"])
def test_a_missing_closed_form_is_not_an_empty_list(rate):
    with pytest.raises(UnsupportedError, match="no closed form"):
        parse(f"x -> x+1 @ {rate}; x -> x-1 @ x").symbolic.steady_states()


@pytest.mark.parametrize(
    ("birth", "death"),
    [("k", "d*x"), ("k", "d*x^2 + x"), ("k/(1 + x)", "9*d*x"), ("k - c*x", "(1 - c)*x")],
)
@pytest.mark.parametrize("share", [0.5, 0.9])
def test_potential_is_real_and_has_the_right_slope(birth, death, share):
    text = f"param k = 9, d = 2, c = {share}; x -> x+1 @ {birth}; x -> x-1 @ {death}"
    view = parse(text).symbolic
    f, g = (rate.subs(view.values) for rate in view.propensities)
    potential = view.potential().subs(view.values)
    rise = sympy.Integral(-2 * (f - g) / (f + g), (x, 1, 4)).evalf()
    assert float(potential.subs(x, 4)) - float(potential.subs(x, 1)) == pytest.approx(float(rise))


def test_density():
    density = parse("x -> x+1 @ 2; x -> x-1 @ x").symbolic.density()
    assert sympy.simplify(density / ((x + 2) ** 7 * sympy.exp(-2 * x))).is_number


@pytest.mark.parametrize(
    ("extra", "named", "members"),
    [
        ("y -> y+1 @ t", "depend on t", ["steady_states", "noise", "potential"]),
        ("at 1: x = 0", "timed events", ["master_equation", "steady_states", "noise", "potential"]),
        ("when x > 2: x = 0", "conditional", ["master_equation", "lna", "moments", "noise"]),
        ("var V = 1; V' = 1", "variables", ["master_equation", "lna", "moments", "steady_states"]),
        ("param k ~ gamma(2, 1)", "random param", ["lna", "moments", "steady_states", "noise"]),
        ("species x ~ poisson(2), g ~ poisson(1)", "random start", ["steady_states", "noise"]),
        ("x -> x - binomial(x, 0.5) @ 1", "depend on the state", ["master_equation"]),
        ("0 <-> y @ x == 1, y", "==", ["lna", "steady_states", "noise"]),
        ("x -> x+1 @ 1/(1 + x)", "not a polynomial", ["moments"]),
    ],
)
def test_features_are_refused_by_name(extra, named, members):
    view = parse(f"x -> x+1 @ 1; x -> x-1 @ x; {extra}").symbolic
    for member in members:
        with pytest.raises(UnsupportedError, match=named):
            getattr(view, member)()


def test_a_cascade_of_fifty_species():
    steps = "; ".join(f"x{i - 1} -> x{i} @ k{i - 1}*x{i - 1}" for i in range(1, 50))
    view = parse(f"0 -> x0 @ a; {steps}; x49 -> 0 @ k49*x49").symbolic
    assert view.noise() == sympy.diag(*(a / Symbol(f"k{i}") for i in range(50)))
    assert len(view.lna) == len(view.moments(2)) == 50 + 50 * 51 // 2


def test_a_notebook_shows_a_large_matrix_by_its_size():
    chain = "\n".join(f"x{i} -> x{i + 1} @ x{i}" for i in range(50))
    jacobian, shown = parse(chain).symbolic.jacobian, []
    jacobian._repr_pretty_(SimpleNamespace(text=shown.append), False)
    assert shown == ["<51 by 51 matrix; todok() lists its 100 nonzero entries>"]
    assert jacobian == sympy.ImmutableSparseMatrix(jacobian) == pickle.loads(pickle.dumps(jacobian))
    assert (sympy.ones(1, 51) * jacobian).is_zero_matrix
    assert jacobian[:2, :2]._repr_latex_() == sympy.Matrix([[-1, 0], [1, -1]])._repr_latex_()


def test_a_general_cubic_is_reported_by_its_polynomial():
    with pytest.raises(UnsupportedError, match=r"x is a root of .*x\^3"):
        parse("0 <-> x @ k/(1 + x^2), d*x").symbolic.steady_states()


def test_a_cubic_that_factors_is_still_solved():
    text = "x -> x+1 @ 6*a^3 + 6*a*z^2; x -> x-1 @ 11*a^2*x + x^3; 0 <-> y @ x, y; 0 <-> z @ y, z"
    assert {state["z"] for state in parse(text).symbolic.steady_states()} == {a, 2 * a, 3 * a}


def repressors(genes):
    first = "param k = 20, K = 9, d = 1; 0 <-> x[1] @ k, d*x[1]"
    return parse(f"{first}; 0 <-> x[i] @ k*hillr(x[i-1], K, 2), d*x[i] for i in 2..{genes}")


def test_a_cascade_of_hill_functions_is_left_unfactored():
    model = repressors(9)
    (state,) = model.symbolic.steady_states()
    expected = 20
    for _ in range(8):
        expected = 20 / (1 + (expected / 9) ** 2)
    assert float(state["x[9]"].xreplace(model.symbolic.values)) == pytest.approx(expected)
