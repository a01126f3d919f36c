from diptych.config import Config
from diptych.config.migrations import CONFIG_FORMAT_VERSION, ConfigMigration, migrate_config, migrate_config_section


def test_settings_are_renamed_moved_and_removed_in_a_copy():
    migration = ConfigMigration(renamed={"train.lr": "train.learning_rate", "train.seed": "seed", "train.unused": None})
    stored = {"train": {"lr": 0.1, "seed": 7, "unused": True}}
    assert Config.model_validate(migration(stored)) == Config(seed=7, train={"learning_rate": 0.1})
    assert stored == {"train": {"lr": 0.1, "seed": 7, "unused": True}}


def test_renaming_an_absent_setting_changes_nothing():
    assert ConfigMigration(renamed={"train.lr": "train.learning_rate"})({"seed": 7}) == {"seed": 7}


def test_an_added_setting_keeps_the_earlier_behavior_only_where_it_is_absent():
    assert migrate_config({}, 1)["data"]["hash_path_ids"] is False
    assert migrate_config_section("data", {"hash_path_ids": True}, 1)["hash_path_ids"] is True
    assert migrate_config({}, CONFIG_FORMAT_VERSION) == {}


def test_a_section_is_migrated_without_the_others():
    assert migrate_config_section("gate", {"margin": 0.03}, 1) == {"margin": 0.03}
