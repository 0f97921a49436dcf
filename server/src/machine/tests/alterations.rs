//! qalter on arrays, against a model that keeps every member apart.

use super::*;

fn qalter(cluster: &mut Scenario, members: String, settings: Vec<Setting>) -> Vec<Refusal> {
    let action = Some(control::Action::Alter(control::Alter { settings, variables: Vec::new() }));
    cluster
        .change(change::Kind::Control(Control { jobs: vec!["0[]".into()], members, action }))
        .refusals
}

#[test]
fn members_split_and_merge_as_if_each_were_a_job() {
    let mut cluster = Scenario::new();
    cluster.qsub(&[
        ("Hold_Types", "u"),
        ("job_array_request", "0-7"),
        ("Job_Name", "0"),
        ("Account_Name", "0"),
    ]);
    let (mut model, mut random) = ([[0; 2]; 8], fastrand::Rng::with_seed(1));
    for _ in 0..100 {
        let (first, which, value) = (random.usize(..8), random.usize(..2), random.u8(..3));
        let members = if random.u8(..5) == 0 { 0..8 } else { first..random.usize(first..8) + 1 };
        let setting = Setting::new(["Job_Name", "Account_Name"][which], value.to_string());
        let range = format!("{}-{}", members.start, members.end - 1);
        assert_eq!(qalter(&mut cluster, range, vec![setting]), []);
        model[members].iter_mut().for_each(|member| member[which] = value);
        cluster.commit();

        let entry = &cluster.machine.state.jobs[&0];
        for (member, expected) in (0..).zip(model) {
            let job = entry.job_of(member);
            let own = [job.name(), job.who().account.as_deref().unwrap()];
            assert_eq!(own.map(|text| text.parse::<u8>().unwrap()), expected);
        }
        let kinds: std::collections::HashSet<_> = model.iter().collect();
        assert!(entry.variants().len() <= kinds.len());
    }
}

#[test]
fn too_many_settings_are_refused() {
    let mut cluster = Scenario::new();
    cluster.qsub(&[("Hold_Types", "u"), ("job_array_request", "0-7")]);
    let mut attempt =
        |count| qalter(&mut cluster, String::new(), vec![Setting::new("Job_Name", "a"); count]);
    assert_eq!(attempt(1024), []);
    assert_eq!(attempt(1025)[0].detail, "at most 1024 settings");
}
