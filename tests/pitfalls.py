"""Public reports of how benchmark pipelines have misled their users, and the tests that rule each out here.

`pytest -m pitfall` runs them. docs/pitfalls.md has a row for each, in the same order.
"""

GUARDS = {
    "pytorch/test-infra 6969, 4239": [
        "test_speedup::test_a_failure_is_left_out_of_every_geomean_and_not_papered_over",
        "test_site::test_a_geomean_does_not_improve_when_the_slow_case_stops_running",
    ],
    "pytorch/test-infra 4681": [
        "test_pipeline_failures::test_a_speedup_of_zero_is_a_failure",
        "test_formats::test_dynamo_takes_settings_from_the_name_and_zeros_as_a_failure",
    ],
    "pytorch/test-infra 7835; pytorch/benchmark 2415": [
        "test_pipeline_failures::test_nights_without_data_reach_slack",
        "test_pipeline_failures::test_a_suite_that_starts_to_skip_as_a_whole_is_trouble_once",
        "test_dashboard::test_a_site_that_is_no_longer_rebuilt_says_that_it_is_stale",
    ],
    "pytorch/benchmark 1681": [
        "test_pipeline_failures::test_wild_series_raise_nothing_and_do_not_hide_a_small_step_in_a_steady_one",
    ],
    "pytorch/rl 4292": [
        "test_judging::test_narrower_runs_and_pipeline_trouble_make_nothing_vanish",
        "test_slack::test_each_kind_of_news_goes_to_its_channel_and_owner",
    ],
    "pytorch/pytorch 59902": [
        "test_experiments::test_confirmation_tells_code_from_noise_and_from_the_machine",
        "test_judging::test_a_slower_machine_blames_no_commit_even_for_series_that_were_not_measured_again",
    ],
    "folo-rs/folo 429": [
        "test_pipeline_failures::test_a_reboot_does_not_rename_the_processor",
        "test_pipeline_failures::test_a_series_goes_on_with_another_driver_and_another_gpu_of_the_same_model",
    ],
    "conbench/conbench 383": [
        "test_detection::test_a_step_does_not_hide_the_next",
    ],
    "conbench/conbench 608": [
        "test_detection::test_half_a_percent_a_night_is_raised_before_ten_percent",
        "test_judging::test_the_anchor_outlives_the_window",
    ],
    "tile-ai/TileOPs 1864; linkedin/Liger-Kernel 1037": [
        "test_harness::test_each_way_to_break_is_a_status_and_the_sweep_goes_on",
        "test_harness::test_a_killed_run_leaves_nothing_behind_and_resumes",
    ],
    "huggingface/optimum-benchmark 31, 123": [
        "test_pipeline_failures::test_used_memory_is_neither_what_is_reserved_nor_a_neighbours",
        "test_formats::test_optimum_counts_decimal_megabytes_and_has_one_name_for_loading",
    ],
    "pytorch/xla 6464": [
        "test_model_suites::test_xla_timings_contain_the_execution",
    ],
    "triton-lang/triton 2306; meta-pytorch/tritonbench 411": [
        "test_harness::test_first_call_and_warm_up_stay_out_of_the_latency",
        "test_harness_torch::test_recompiles_during_timing_are_noticed_and_each_case_has_an_empty_cache",
    ],
    "vllm-project/vllm 54227": [
        "test_harness::test_short_steps_are_batched_unless_they_need_a_reset",
        "test_library_suites::test_llm_measures_each_phase_with_each_kind_of_weights",
    ],
    "AI-Hypercomputer/inference-benchmark 27": [
        "test_pipeline_failures::test_imported_values_share_one_unit_and_none_is_guessed",
        "test_pipeline_failures::test_a_benchmarks_own_metrics_are_stored_in_base_units",
    ],
}
