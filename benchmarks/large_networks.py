"""Exact simulation of rule-based networks beside bngsim."""

import os
from unittest.mock import patch

import rxnlang
from benchmarks.harness import REFERENCE, best_time, table
from benchmarks.workloads import our_nanoseconds

# Name, end time, our runs, bngsim's runs, and the target.
WORKLOADS = (
    ("multisite2", 10, 16, 4, 8),
    ("egfr_net", 1, 16, 3, 20),
    ("BCR", 0.05, 16, 2, 50),
    ("fceri_gamma2", 50, 16, 2, 25),
)


def bngsim_nanoseconds(path, until, runs):
    import bngsim

    # Its fastest settings differ for the smallest of these networks.
    recompute = path.stem == "multisite2"
    settings = {"BNGSIM_SSA_FAST_RNG": "1"} | (
        {"BNGSIM_SSA_RECOMPUTE_ALL": "1"} if recompute else {}
    )
    with patch.dict(os.environ, settings):
        model = bngsim.Model.from_net(str(path))
        peer = bngsim.Simulator(model, method="ssa", codegen=None if recompute else False)
        results = []

        def job():
            results[:] = peer.run_replicates(runs, t_span=(0, until), n_points=101, seed=1)

        seconds = best_time(job, repeats=2)
    firings = sum(result.solver_stats["n_steps"] for result in results)
    return 1e9 * seconds / firings, firings / runs


def report() -> str:
    rows = []
    for title, until, runs, peer_runs, target in WORKLOADS:
        path = REFERENCE / "networks" / f"{title}.net"
        model = rxnlang.load(path)
        ours, firings = our_nanoseconds(model, until, runs)
        peer, peer_firings = bngsim_nanoseconds(path, until, peer_runs)
        assert 0.7 < firings / peer_firings < 1.4, "the two do different work"
        figures = f"{ours:.0f}", f"{peer:,.0f}", f"{peer / ours:.1f}×", f"{target}×"
        rows.append((title, f"{len(model._network.reactions):,}", runs, *figures))
    header = ("Network", "Reactions", "Runs", "rxnlang, ns/event", "bngsim, ns/event")
    return table((*header, "Ratio", "Target"), rows)


if __name__ == "__main__":
    print(report())
