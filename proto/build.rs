//! Compiles the schema with protox, so that a build needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=schema");
    let files = ["batch.proto", "node.proto", "shepherd.proto", "store.proto", "task.proto"];
    let descriptors = protox::compile(files, ["schema"])?;
    tonic_prost_build::configure()
        .bytes(".")
        .build_transport(false)
        .boxed(".torsion.node.Order.kind.start")
        .boxed(".torsion.shepherd.Command.kind.launch")
        .compile_fds(descriptors)?;
    Ok(())
}
