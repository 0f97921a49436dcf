use super::{Access::*, Kind, NO_EFFECT, table};
use crate::limits::NODE_SLOTS;

table! {
    /// What pbsnodes and qmgr show and set on a node.
    pub enum NodeAttribute {
        State = "state", Kind::List, Operator, "`free`, `job-exclusive`, `offline`, `down`; only `offline` can be set, and `free` clears it";
        PowerState = "power_state", Kind::Choice(&["Running"]), Manager, "Always `Running`";
        Slots = "np", Kind::Number(1, NODE_SLOTS as i64), Manager, "Cores to hand out; by default 1";
        Properties = "properties", Kind::List, Manager, "Names that requests can ask for";
        Type = "ntype", Kind::Choice(&["cluster"]), Manager, "Always `cluster`";
        Jobs = "jobs", Kind::Text, ReadOnly, "Which job has which slots";
        Status = "status", Kind::Text, ReadOnly, "What its MOM last reported";
        Note = "note", Kind::Text, Operator, "For people, such as why it is offline";
        ServicePort = "mom_service_port", Kind::COUNT, Manager, NO_EFFECT;
        ManagerPort = "mom_manager_port", Kind::COUNT, Manager, NO_EFFECT;
        NumNodeBoards = "num_node_boards", Kind::COUNT, Manager, NO_EFFECT;
        NumaBoardStr = "numa_board_str", Kind::Text, Manager, NO_EFFECT;
        Gpus = "gpus", Kind::Number(0, 1024), Manager, "GPUs to hand out";
        NumaGpuNodeStr = "numa_gpu_node_str", Kind::Text, Manager, NO_EFFECT;
        GpuStatus = "gpu_status", Kind::Text, ReadOnly, "Which of its GPUs are in use";
        Mics = "mics", Kind::COUNT, Manager, NO_EFFECT;
        TimeToLive = "TTL", Kind::Text, Manager, NO_EFFECT;
        Requestid = "requestid", Kind::Text, Manager, NO_EFFECT;
    }
    unknown: UnknownAttribute, hint: |_| None
}
