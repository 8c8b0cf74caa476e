//! What someone types who has not read the manual.

use crate::support::{Scene, assert_says, fixture, infer, stderr};

#[test]
fn short_flags_and_lists_with_blanks_run_a_job_that_says_how_to_load_it() {
    let scene = Scene::new(&["MKTAYIAKQR", "GSHMW"]);
    let flags = "-i in.fasta --layers 1 -2,0 -1 --pooling max mean --per-residue --device cpu";
    let mut command = infer();
    command.current_dir(scene.path("")).arg("-m").arg(fixture("models/esm2"));
    let run = command.args(flags.split(' ')).args(["-o", "it's $1.zspy"]).assert();
    let lines = [
        "  mean_layer00: 2 x 48, a row for each protein\n",
        "  max_layer01: 2 x 48",
        "  mean_layer02: 2 x 48",
        "  layer03: 15 x 48, a row for each residue\n",
        r#"esm_infer.open("it's $1.zspy").vectors("mean_layer00")"#,
        r"infer export 'it'\''s $1.zspy' vectors.npy --signal mean_layer00",
    ];
    assert_says(run, 0, &lines);
}

#[test]
fn the_command_that_a_job_suggests_works() {
    let scene = Scene::new(&["MKTAYIAKQR"]);
    let said = stderr(&scene.run("--layers=2 2").success());
    assert!(said.contains("esm_infer.open(\"out.zspy\").vectors()\n"), "{said}");
    let (_, suggested) = said.rsplit_once(" infer ").unwrap();
    scene.tool(suggested).success();
    assert!(scene.path("vectors.npy").exists());
}

#[test]
fn a_stray_word_or_another_kind_of_output_gets_the_right_command() {
    let scene = Scene::new(&["MKTAYIAKQR"]);
    for (typed, advice) in [
        ("in.fasta", "-i in.fasta -o"),
        ("-m some/model in.fasta", "-i in.fasta -o"),
        ("esm.toml", "infer --config esm.toml"),
        ("out.zspy/", "infer info out.zspy/"),
        ("embed in.fasta", "A job needs none"),
        ("esm2_t6_8M_UR50D in.fasta out", "infer -m esm2_t6_8M_UR50D -i"),
        ("exprot out.zspy", "'export'"),
        ("-m some/model -i in.fasta -o x.npy", "infer export NAME.zspy NAME.npy"),
        ("-m some/model -i in.fasta -o x.HTML", "infer plot"),
    ] {
        assert_says(scene.tool(typed), 2, &[advice]);
    }
    // What a command itself does not take is not mistaken for a job's input.
    let said = stderr(&scene.tool("info out.zspy more.fasta").code(2));
    assert!(said.contains("Usage: infer info") && !said.contains("-i "), "{said}");
    assert_eq!(scene.files(), ["in.fasta"]);
}

#[test]
fn help_has_examples() {
    let run = infer().arg("--help").assert().success();
    let help = String::from_utf8_lossy(&run.get_output().stdout);
    assert!(help.contains("Examples:") && help.contains("-i in.fasta -o out.zspy"), "{help}");
}
