//! The rules that every route follows: what is ready, what is accepted, who runs it, what is
//! reused.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use jlkiln_matrix::config::{Artifact, Kind, Runners};
use jlkiln_matrix::order::schedule::{self, AcceptedAnswer, Answers};
use jlkiln_matrix::order::{
    BuildDecision, BuildItem, CheckItem, Order, Smoke, Task, placement, reuse,
};
use jlkiln_matrix::pkg::lock::Lock;
use jlkiln_matrix::record::input::{BuildInput, ResolverInput};
use jlkiln_matrix::record::job::Job;
use jlkiln_matrix::record::machine::Machine;
use jlkiln_matrix::record::{Isolation, Record, StoredRecord};
use jlkiln_matrix::{Digest, Status, plan};
use jlkiln_testkit::repository;
use jlkiln_testkit::results::{Results, cell, failure, machine};
use proptest::prelude::*;

const CELL: &str = "app debian-12 1.12";

/// A build that passed.
static BUILT: LazyLock<StoredRecord> = LazyLock::new(|| {
    let results = Results::default();
    let digest = results.build(&cell(CELL), "hello").record;
    StoredRecord { digest, record: results.record(digest) }
});

fn failed() -> StoredRecord {
    let record = Record { status: Status::Fail, image: None, ..BUILT.record.clone() };
    StoredRecord { record, ..BUILT.clone() }
}

fn wanted() -> BuildDecision {
    BuildDecision::Wanted(Box::new(BUILT.record.build_job().unwrap().clone()))
}

fn refused() -> BuildDecision {
    let job = Box::new(BUILT.record.build_job().unwrap().clone());
    BuildDecision::Refused { job, status: Status::Fail, findings: Vec::new(), log: String::new() }
}

fn open(text: &str) -> CheckItem {
    CheckItem::new(cell(text))
}

fn reused() -> CheckItem {
    CheckItem { reused: Some(Digest::of("a pass")), ..open(CELL) }
}

fn ruled_out() -> CheckItem {
    CheckItem { obstacles: failure("cuda-version-mismatch").into_iter().collect(), ..open(CELL) }
}

fn order(builds: Vec<(BuildDecision, Vec<CheckItem>)>) -> Order {
    let planned = plan::Build { target: cell(CELL).target(), kind: Kind::App, os: cell(CELL).os };
    let smoke = Smoke {
        options: Artifact::new("app", Kind::App).check_options(),
        files: BUILT.record.build_job().unwrap().source.clone(),
        checker: Digest::of("drivers"),
    };
    let mut order = Order::default();
    for (decision, checks) in builds {
        let item = BuildItem::new(&planned, decision, checks);
        order.builds.push(BuildItem { smoke: Some(smoke.clone()), ..item });
    }
    order
}

fn task(text: &str) -> Task {
    text.parse().unwrap()
}

fn ready(order: &Order, answers: &Answers) -> String {
    schedule::ready(order, answers).map(|task| task.to_string()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_check_is_ready_once_its_build_has_passed_and_until_it_has_an_answer() {
    let order = order(vec![
        (wanted(), vec![open(CELL), ruled_out(), open(CELL)]),
        (wanted(), vec![open(CELL)]),
        (BuildDecision::Reused(BUILT.digest), vec![reused(), open(CELL)]),
        (refused(), vec![open(CELL)]),
        (BuildDecision::Unprepared("no Julia".into()), vec![open(CELL)]),
    ]);
    let mut answers = Answers::from([(task("3"), AcceptedAnswer::Ran(BUILT.clone()))]);
    assert_eq!(ready(&order, &answers), "1 2 3.2");
    assert_eq!(schedule::job(&order, &answers, task("1.1")), None);
    for (answered, answer, expected) in [
        ("2", AcceptedAnswer::Ran(failed()), "1 3.2"),
        ("1", AcceptedAnswer::Ran(BUILT.clone()), "1.1 1.3 3.2"),
        ("1.3", AcceptedAnswer::Untested("no machine".into()), "1.1 3.2"),
        ("3.2", AcceptedAnswer::Broken("no disk".into()), "1.1"),
    ] {
        answers.insert(task(answered), answer);
        assert_eq!(ready(&order, &answers), expected, "after {answered}");
    }
    let Some(Job::Check(job)) = schedule::job(&order, &answers, task("1.1")) else { panic!() };
    assert_eq!(job.build, BUILT.digest);
    assert_eq!(job.archive, BUILT.record.image.as_ref().unwrap().archive);
}

fn any_answer() -> impl Strategy<Value = AcceptedAnswer> {
    let passed = AcceptedAnswer::Ran(BUILT.clone());
    let others = [
        AcceptedAnswer::Ran(failed()),
        AcceptedAnswer::Untested("".into()),
        AcceptedAnswer::Broken("".into()),
    ];
    prop_oneof![Just(passed), prop::sample::select(others.to_vec())]
}

/// Each build comes with the answer that it will get.
fn any_builds() -> impl Strategy<Value = Vec<(BuildDecision, Vec<CheckItem>, AcceptedAnswer)>> {
    let unprepared = BuildDecision::Unprepared("".into());
    let decisions =
        vec![wanted(), wanted(), BuildDecision::Reused(BUILT.digest), refused(), unprepared];
    let check = prop::sample::select(vec![open(CELL), open(CELL), reused(), ruled_out()]);
    let build = (prop::sample::select(decisions), prop::collection::vec(check, 1..5), any_answer());
    prop::collection::vec(build, 0..6)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn in_whatever_sequence_answers_come_each_task_that_can_run_is_run_once(
        builds in any_builds(),
        picks in prop::collection::vec(any::<prop::sample::Index>(), 30),
    ) {
        let order = order(builds.iter().map(|it| (it.0.clone(), it.1.clone())).collect());
        let mut answers = Answers::new();
        let mut expected: BTreeSet<Task> = order.tasks().into_iter().collect();
        for ((build, _), (decision, _, answer)) in order.builds().zip(&builds) {
            match decision {
                BuildDecision::Reused(_) => _ = answers.insert(build, AcceptedAnswer::Ran(BUILT.clone())),
                BuildDecision::Refused { .. } => _ = answers.insert(build, AcceptedAnswer::Ran(failed())),
                _ if *answer == AcceptedAnswer::Ran(BUILT.clone()) => {}
                _ => expected.retain(|task| *task == build || task.its_build() != build),
            }
        }

        let mut ran = BTreeSet::new();
        let mut waiting: Vec<Task> = schedule::ready(&order, &answers).collect();
        for pick in picks {
            if waiting.is_empty() {
                break;
            }
            let task = waiting.remove(pick.index(waiting.len()));
            prop_assert!(schedule::job(&order, &answers, task).is_some());
            prop_assert!(ran.insert(task), "{} was ready twice", task);
            let position = order.builds().position(|(build, _)| build == task.its_build());
            answers.insert(task, builds[position.unwrap()].2.clone());

            let next: Vec<Task> = schedule::ready(&order, &answers).collect();
            prop_assert!(next.is_sorted());
            prop_assert!(waiting.iter().all(|task| next.contains(task)), "a ready task stays ready");
            waiting = next;
        }
        prop_assert_eq!(ran, expected);
    }
}

#[test]
fn only_a_record_of_the_very_job_is_accepted_though_another_jlkiln_may_have_run_it() {
    let asked = BUILT.record.job.clone().with_jlkiln(Digest::of("this jlkiln"));
    let objection = |change: &dyn Fn(&mut Record)| {
        let mut stored = BUILT.clone();
        stored.record.job = asked.clone().with_jlkiln(Digest::of("another"));
        assert_ne!(stored.record.job.id(), asked.id(), "so that its image is not reused here");
        change(&mut stored.record);
        match schedule::accept(&asked, stored) {
            AcceptedAnswer::Broken(reason) => reason,
            _ => String::new(),
        }
    };
    fn job(record: &mut Record) -> &mut jlkiln_matrix::record::job::BuildJob {
        let Job::Build(job) = &mut record.job else { panic!() };
        job
    }
    assert_eq!(objection(&|_| {}), "");
    assert!(objection(&|it| job(it).target.artifact.push('x')).ends_with("another job"));
    assert!(objection(&|it| job(it).inputs.clear()).ends_with("another job"));
    assert!(objection(&|it| job(it).origin.dirty = true).ends_with("other sources"));
    assert!(objection(&|it| it.status = Status::Fail).ends_with("disagree"));
}

#[test]
fn a_build_goes_to_the_oldest_listed_system_at_hand_and_a_check_to_a_true_match() {
    let cells = ["a ubuntu-24.04 1.12", "a debian-11 1.12", "a debian-12 1.12 12.9 580"];
    let order = order(vec![(wanted(), cells.map(open).into())]);
    let place = |text: &str, systems: &[&str]| {
        let machines: Vec<Machine> =
            systems.iter().map(|os| machine(&cell(&format!("a {os} 1.12")))).collect();
        placement::machine_for(&order, task(text), &machines.iter().collect::<Vec<_>>())
    };
    assert_eq!(place("1", &["ubuntu-24.04", "debian-10", "debian-12"]), Ok(2));
    assert_eq!(place("1", &["debian-13"]), Err("this machine runs debian-13".into()));
    assert_eq!(place("1.2", &["debian-12", "debian-11"]), Ok(1));
    assert_eq!(
        place("1.3", &["debian-11", "debian-12"]),
        Err("this machine has no NVIDIA GPU".into())
    );
    assert!(place("1", &[]).is_err() && place("1.1", &[]).is_err());
}

#[test]
fn a_pass_holds_only_for_the_same_driver_and_gpu_and_for_isolation_at_least_as_strong() {
    let gpu_cell = cell("app debian-12 1.12 12.9");
    let then = machine(&gpu_cell);
    let pass = |isolation| Record { machine: then.clone(), isolation, ..BUILT.record.clone() };
    let holds = |change: &dyn Fn(&mut Machine), cell: &plan::Cell| {
        let mut now = then.clone();
        change(&mut now);
        reuse::pass_holds(&pass(Isolation::Bubblewrap), cell, &now, Isolation::Bubblewrap)
    };
    let new_driver = |machine: &mut Machine| machine.driver = "580.95.05".parse().ok();
    assert!(holds(&|it| it.gpus.push(it.gpus[0].clone()), &gpu_cell));
    assert!(!holds(&new_driver, &gpu_cell));
    assert!(!holds(&|it| it.gpus[0].name = "Another GPU".into(), &gpu_cell));
    assert!(holds(&new_driver, &cell(CELL)), "a cell without a GPU does not care");

    let levels = [Isolation::Environment, Isolation::Unshare, Isolation::Bubblewrap];
    for (passed, passed_under) in levels.into_iter().enumerate() {
        let pass = pass(passed_under);
        for (available, isolation) in levels.into_iter().enumerate() {
            assert_eq!(
                reuse::pass_holds(&pass, &cell(CELL), &then, isolation),
                passed >= available
            );
        }
        assert_eq!(reuse::pass_holds_everywhere(&pass, &cell(CELL)), passed == 2);
        assert!(reuse::pass_holds_everywhere(&pass, &cell("app windows-2022 1.12")));
        assert!(!reuse::pass_holds_everywhere(&pass, &gpu_cell), "the machine must be asked");
    }
}

#[test]
fn a_result_is_not_reused_if_its_record_does_not_say_which_jlkiln_made_it() {
    assert!(reuse::image_holds(&BUILT.record));
    let old = Record { jlkiln: None, isolation: Isolation::Bubblewrap, ..BUILT.record.clone() };
    assert!(!reuse::image_holds(&old));
    assert!(!reuse::pass_holds(&old, &cell(CELL), &old.machine, old.isolation));
    assert!(!reuse::pass_holds_everywhere(&old, &cell(CELL)));
}

#[test]
fn the_keys_of_inputs_are_those_of_format_1() {
    let sample = |path: &str| {
        std::fs::read_to_string(repository().join("cli/tests/formats/1").join(path)).unwrap()
    };
    let document: serde_json::Value = serde_json::from_str(&sample("queue/job.json")).unwrap();
    let Job::Build(job) = serde_json::from_value(document["content"].clone()).unwrap() else {
        panic!()
    };
    use BuildInput::*;
    let inputs =
        [Manifest, Preferences, Options, Julia, Jlkiln, Roots, Source(&job.origin.project)];
    assert_eq!(BTreeSet::from(inputs.map(BuildInput::key)), job.inputs.keys().cloned().collect());

    let lock = Lock::parse(&sample("project/jlkiln.lock")).unwrap();
    for input in [ResolverInput::Dependency("Sample"), ResolverInput::ProjectFile("Sample")] {
        assert!(lock.environments[0].inputs.contains_key(&input.key()), "{input:?}");
    }
}

#[test]
fn a_build_whose_workload_wants_a_gpu_prefers_a_machine_of_its_gpu_cells() {
    let cells = ["app debian-13 1.12 12.9 580", "app debian-12 1.12 12.9 550"];
    let mut job = BUILT.record.build_job().unwrap().clone();
    job.options.workload_gpu = true;
    job.gpu_cells = cells.map(cell).into();
    let order = order(vec![(BuildDecision::Wanted(Box::new(job)), cells.map(open).into())]);
    let [plain, new, old] = [CELL, cells[0], cells[1]].map(|text| machine(&cell(text)));
    let builder = |machines: &[&Machine]| placement::machine_for(&order, task("1"), machines);
    assert_eq!(builder(&[&plain, &new, &old]), Ok(2));
    assert_eq!(builder(&[&plain, &new]), Ok(1));
    assert_eq!(builder(&[&plain]), Ok(0));
    let matrices = jlkiln_matrix::config::Runners::default().matrices(&order).unwrap();
    assert_eq!(matrices.builds[0].labels, ["self-hosted", "debian-12", "gpu", "driver-550"]);
}

#[test]
fn a_second_opinion_waits_for_the_first_build_and_asks_for_other_runners() {
    let mut job = BUILT.record.build_job().unwrap().clone();
    job.options.second_opinion = true;
    let order = order(vec![(BuildDecision::Wanted(Box::new(job)), vec![open(CELL)])]);
    let after = |first| Answers::from([(task("1"), AcceptedAnswer::Ran(first))]);
    assert_eq!(ready(&order, &Answers::new()), "1");
    assert_eq!(ready(&order, &after(failed())), "");
    assert_eq!(ready(&order, &after(BUILT.clone())), "1.1 1.again");

    let labels = |runners: Runners| {
        let jobs = runners.matrices(&order).unwrap().checks;
        jobs.into_iter().find(|job| job.tasks == "1.again").unwrap().labels
    };
    assert_eq!(labels(Runners::default()), ["ubuntu-24.04"]);
    let named = Runners { second_opinion: vec!["auditor".into()], ..Runners::default() };
    assert_eq!(labels(named), ["auditor"]);
}

#[test]
fn with_only_hosted_runners_no_job_waits_for_another_machine() {
    let gpu = "app ubuntu-24.04 1.12 12.9";
    let mut job = BUILT.record.build_job().unwrap().clone();
    job.options.workload_gpu = true;
    job.gpu_cells = vec![cell(gpu)];
    let order = order(vec![
        (BuildDecision::Wanted(Box::new(job)), vec![open(gpu)]),
        (wanted(), vec![open(CELL), open("app ubuntu-24.04 1.12")]),
    ]);
    let hosted = vec![cell(gpu).os];
    let matrices =
        Runners { hosted, only_hosted: true, ..Runners::default() }.matrices(&order).unwrap();
    let jobs = matrices.builds.iter().chain(&matrices.checks);
    let jobs: Vec<String> =
        jobs.map(|it| format!("{} [{}] {}", it.id, it.builds, it.labels.join(" "))).collect();
    assert_eq!(jobs, ["1 [] ubuntu-24.04", "2 [] ubuntu-24.04", "2.2 [2] ubuntu-24.04"]);
}
