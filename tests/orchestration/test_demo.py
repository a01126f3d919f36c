from support.fault_injection import FaultInjectedProcess


def test_demo_trains_promotes_and_searches_both_model_kinds(home, tiny_config_file):
    demo = FaultInjectedProcess(
        "demo", "--config", tiny_config_file, "--set=train.epochs=2", "--set=classifier.folds=1"
    ).wait()
    assert demo.exit_code == 0, demo.stderr
    for expected in ("demo-reports/1 is in production", "demo-recipes/1", "  phantom-0", "  recipe-0", "synthetic"):
        assert expected in demo.stdout
