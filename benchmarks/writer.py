"""Time the steps that follow the fits, and the getters, on a small panel and on a transcriptome with 30 groups."""

import contextlib
import io
import time
from functools import partial
from unittest import mock

import variode as vd
from variode._analysis import spatial_test


def milliseconds(call):
    """Return the best of five times."""
    times = []
    for _ in range(5):
        start = time.perf_counter()
        with contextlib.redirect_stderr(io.StringIO()):
            call()
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


for n_cells, n_genes, n_domains in ((8000, 300, 8), (4500, 20_000, 30)):
    adata = vd.datasets.tissue(n_cells, n_genes, n_domains=n_domains)
    calls = {"the whole call": partial(vd.tl.spatial_de, adata, "domain", show_progress_bar=False)}
    for step in ("build_tests", "write_tests", "announce"):
        function = getattr(spatial_test, step)
        with mock.patch.object(spatial_test, step, wraps=function) as spy, contextlib.redirect_stderr(io.StringIO()):
            calls["the whole call"]()
        calls[f"  {step}"] = partial(function, *spy.call_args.args, **spy.call_args.kwargs)
    calls |= {name: partial(getattr(vd.get, name), adata) for name in ("spatial_de_df", "summary", "methods_text")}
    calls["explain"] = partial(vd.get.explain, adata, adata.var_names[0], "D1")
    print(f"{n_cells:,} cells, {n_genes:,} genes, {n_domains} groups")
    for name, call in calls.items():
        print(f"  {name:16} {milliseconds(call):8.1f} ms")
