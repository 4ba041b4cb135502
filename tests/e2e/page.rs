//! The file that `report --html` writes. `tests/readers/test_page.py` checks it in a browser.

use crate::harness::*;
use cuwake_tests::workspace_root;
use std::fs;

#[test]
fn the_page_of_a_long_run_stays_small_and_says_how() {
    let scene = Scene::of("torch-train");
    scene.preloaded(&[]).env("STAND_IN_REPEAT", "6").succeeds();
    scene.cuwake(&["report", "logs", "--html", "page.html"]).succeeds();
    let page = fs::read_to_string(scene.path("page.html")).unwrap();
    assert_has(&page, "neighbouring slices are merged");
    assert!(page.len() < 8 << 20, "{} bytes", page.len());
}

#[test]
fn a_log_always_gives_the_same_page() {
    let (scene, logs) =
        (Scene::of("torch-train"), workspace_root().join("tests/diagnoses/late-rank"));
    let page = || {
        scene.cuwake(&["report", logs.to_str().unwrap(), "--html", "page.html"]).succeeds();
        fs::read(scene.path("page.html")).unwrap()
    };
    assert!(page() == page());
}
