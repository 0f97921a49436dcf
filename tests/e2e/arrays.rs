//! `qsub -t`.

use torsion_tests::{Cluster, wait_until};

fn states(cluster: &Cluster, array: &str) -> String {
    cluster.sh(&format!("qstat -t '{array}' | awk 'NR > 2 {{ printf $5 }}'")).ok()
}

#[test]
fn each_member_has_its_index_name_and_output() {
    let cluster = Cluster::up(1, 2);
    let array = cluster.qsub(
        "-N arr -t 0-2,7 -j oe",
        "echo $PBS_ARRAYID $PBS_JOBNAME ${PBS_JOBID%%.*}; exit $PBS_ARRAYID",
    );
    assert!(array.starts_with("0[]."));
    cluster.finish(&array);
    assert_eq!(
        cluster.sh("grep '' arr.*").ok(),
        "arr.o0-0:0 arr-0 0[0]\narr.o0-1:1 arr-1 0[1]\narr.o0-2:2 arr-2 0[2]\narr.o0-7:7 arr-7 0[7]"
    );
    assert_eq!(cluster.finish("0[7]"), Some(7));
    cluster.sh("qstat '0[3]'").fails(153, "Unknown Job Id Error 0[3].");
}

#[test]
fn a_slot_limit_holds_back_only_its_own_array() {
    let cluster = Cluster::up(2, 8);
    let (one, four) =
        (cluster.qsub_gated("-t 1-6%1", "gate"), cluster.qsub_gated("-t 1-6%4", "gate"));
    let plain = cluster.qsub_gated("", "gate");
    assert_eq!([&one, &four, &plain].map(|job| states(&cluster, job)), ["RHHHHH", "RRRRHH", "R"]);
    assert_eq!(cluster.attribute("0[2]", "Hold_Types").unwrap(), "l");
    cluster.release("gate");
    wait_until("all members to end", || {
        states(&cluster, &one) + &states(&cluster, &four) == "C".repeat(12)
    });
}

#[test]
fn members_are_held_released_and_deleted_one_by_one() {
    let cluster = Cluster::up(1, 1);
    let array = cluster.qsub_gated("-t 1-6", "gate");
    cluster.sh("qhold -t 2-4 '0[]' && qrls '0[3]' && qdel -t 4-5 '0[]'").ok();
    assert_eq!(states(&cluster, &array), "RHQCCQ");
    cluster.release("gate");
    wait_until("the free members to end", || states(&cluster, &array) == "CHCCCC");
    assert_eq!(cluster.state(&array), "H");
    cluster.sh("qdel '0[]'").ok();
    assert_eq!(cluster.state(&array), "C");
    assert_eq!(cluster.sh("echo *.o0-*").ok(), "STDIN.o0-1 STDIN.o0-3 STDIN.o0-6");
}

#[test]
fn a_huge_array_is_one_record_and_is_listed_across_pages() {
    let cluster = Cluster::up(1, 1);
    cluster.qsub("-h -t 1-5000000", "true");
    cluster.sh("qdel -t 2-4999999 '0[]'").ok();
    assert_eq!(cluster.sh("qstat -Q | awk 'END { print $3, $8, $13 }'").ok(), "5000000 2 4999998");
    assert_eq!(cluster.accounting().len(), 2);

    cluster.qsub("-h -t 1-9000", "true");
    let listed = cluster.sh("qstat -t '1[]' | awk -F '[][]' 'NR > 2 { print $2 }' | cksum").ok();
    assert_eq!(listed, cluster.sh("seq 9000 | cksum").ok());
}

#[test]
fn members_named_one_by_one_are_deleted_in_one_change() {
    let cluster = Cluster::up(1, 1);
    cluster.qsub("-h -t 1-20000", "true");
    cluster.sh("qdel $(seq -f '0[%g]' 1 2 20000)").ok();
    cluster.kill("server");
    cluster.restart("server");
    assert_eq!(["0[1]", "0[2]", "0[19999]"].map(|member| cluster.state(member)), ["C", "H", "C"]);
    assert_eq!(cluster.accounting().len(), 2);
}

#[test]
fn an_idle_slot_limit_holds_all_but_so_many_waiting_members() {
    let cluster = Cluster::up(1, 3);
    let array = cluster.qsub_gated("-t 1-7 -i 2", "gate");
    wait_until("the cores to fill", || states(&cluster, &array) == "RRRQQHH");
    cluster.release("gate");
    cluster.finish(&array);
}
