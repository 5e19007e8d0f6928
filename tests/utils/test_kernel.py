from sklearn_constrained._utils.kernel import kernel


def test_a_kernel_runs_where_it_cannot_be_cached():
    # Like a read-only install, a function without a file has nowhere to put its cache.
    assert kernel(eval("lambda x: 2 * x"))(21) == 42
