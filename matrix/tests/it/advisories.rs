use jlkiln_matrix::advisory::Subject;
use jlkiln_matrix::config::Config;
use jlkiln_matrix::pkg::manifest::Manifest;
use jlkiln_matrix::plan::Plan;

/// The errors for `package` in the first cell of a config with these extra lines.
fn errors(package: &str, matrix: &str, artifact: &str, preferences: &str) -> Vec<String> {
    let julia = if matrix.contains("julia") { "" } else { "julia = '1.12.5'" };
    let config = Config::parse(&format!(
        "[matrix]\n{julia}\n{matrix}\n[[artifact]]\nname = 'a'\n{artifact}"
    ))
    .unwrap();
    let cell = &Plan::new(&config, &"debian-12".parse().unwrap()).unwrap().checks[0].cell;
    let (name, version) = package.split_once(' ').unwrap();
    let subject = Subject {
        cell,
        options: &config.artifacts[0].build_options(cell.os.platform()),
        julia: &cell.julia.to_string().parse().unwrap(),
        manifest: &Manifest::parse(&format!("[[{name}]]\nuuid = 'x'\nversion = '{version}'"))
            .unwrap(),
        preferences: &preferences.parse().unwrap(),
    };
    subject
        .audit(&[])
        .into_iter()
        .filter(|finding| finding.is_error())
        .map(|finding| finding.cause)
        .collect()
}

#[test]
fn the_respawning_driver_probe_depends_on_build_number_kind_and_system() {
    let table = [
        ("0.9.2+0", false, false),
        ("0.10.0+0", true, true),
        ("0.10.2+1", true, true),
        ("0.10.3+0", false, true),
        ("12.9.0+0", false, true),
        ("13.1.0+2", false, true),
        ("13.1.0+3", false, false),
        ("13.1.0+10", false, false),
    ];
    for (version, sysimage, app) in table {
        let insists = "CUDA_Driver_jll.compat = true";
        let loops = |matrix, kind, preferences| {
            errors(
                &format!("CUDA_Driver_jll {version}"),
                matrix,
                &format!("kind = '{kind}'"),
                preferences,
            ) == ["self-respawning-init"]
        };
        assert_eq!(
            (loops("", "sysimage", insists), loops("", "app", insists)),
            (sysimage, app),
            "{version}"
        );
        assert!(!loops("os = 'windows-2022'", "app", insists));
        assert!(!loops("", "app", ""), "it is repaired");
        assert!(
            !loops("", "app", "CUDA_Driver_jll.compat = false")
                && !loops("", "app", "CUDA_Driver_jll.compat = 'false'")
        );
    }
}

#[test]
fn each_boundary_has_a_bad_side_and_a_good_one() {
    let unrepaired = "kind = 'sysimage'\nleaks = 'fail'";
    let boundaries = [
        ("GPUCompiler 1.8.2", "GPUCompiler 1.9.0", "", unrepaired, "gpu-runtime-symbols"),
        ("GPUCompiler 1.10.0", "GPUCompiler 1.9.9", "", unrepaired, "gpu-runtime-symbols"),
        ("GPUCompiler 1.13.1", "GPUCompiler 1.13.2", "", unrepaired, "gpu-runtime-symbols"),
        ("CUDA 6.1.0", "CUDA 6.2.0", "", unrepaired, "gpu-intrinsic-leak-nvptx"),
        ("CUDA 6.3.0", "CUDA 6.3.1", "julia = '1.13.0'", unrepaired, "gpu-intrinsic-leak-nvptx"),
        ("AMDGPU 2.7.2", "AMDGPU 2.7.3", "", unrepaired, "broken-module"),
        ("Metal 1.9.3", "Metal 1.10.0", "", unrepaired, "gpu-intrinsic-leak-metal"),
        (
            "CUDA 5.8.2",
            "CUDA 5.8.3",
            "cuda = '12.6'\ndriver = 580",
            "kind = 'app'",
            "cuda-version-mismatch",
        ),
        ("CUDA 5.9.0", "CUDA 5.8.5", "cuda = '11.8'", "kind = 'app'", "cuda-version-mismatch"),
        ("CUDA 5.8.2", "CUDA 5.8.3", "cuda = '13.0'", "kind = 'app'", "cuda-version-mismatch"),
        ("CUDA 5.9.7", "CUDA 5.10.0", "cuda = '13.1'", "kind = 'app'", "cuda-version-mismatch"),
    ];
    for (bad, good, matrix, artifact, cause) in boundaries {
        assert_eq!(errors(bad, matrix, artifact, ""), [cause], "{bad}");
        assert_eq!(errors(good, matrix, artifact, ""), [""; 0], "{good}");
    }
}

#[test]
fn a_leak_is_no_error_where_it_is_repaired_or_never_compiled() {
    assert_eq!(errors("GPUCompiler 1.8.0", "", "kind = 'sysimage'", ""), [""; 0]);
    assert_eq!(
        errors("GPUCompiler 1.8.0", "julia = '1.10.4'", "kind = 'sysimage'\nleaks = 'fail'", ""),
        [""; 0]
    );
    let all = "kind = 'sysimage'\ncompile = 'all'";
    assert_eq!(errors("GPUCompiler 1.8.0", "julia = '1.11.0'", all, ""), [""; 0]);
    assert_eq!(
        errors("GPUCompiler 1.8.0", "julia = '1.11.0'", &format!("{all}\nleaks = 'fail'"), ""),
        ["gpu-runtime-symbols"]
    );
}

#[test]
fn there_is_no_toolkit_12_7() {
    assert_eq!(
        errors("CUDA 5.9.6", "cuda = '12.7'", "kind = 'app'", ""),
        ["cuda-version-mismatch"]
    );
}
