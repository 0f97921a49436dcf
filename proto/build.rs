//! Compiles the schema with protox, so that a build needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=schema");
    let files = std::fs::read_dir("schema")?.map(|entry| entry.map(|entry| entry.file_name()));
    let files = files.collect::<Result<std::collections::BTreeSet<_>, _>>()?;
    let descriptors = protox::compile(files, ["schema"])?;
    tonic_prost_build::configure()
        .bytes(".")
        .build_transport(false)
        .codec_path("crate::wire::codec::Codec")
        .boxed(".torsion.node.Order.kind.start")
        .boxed(".torsion.shepherd.Command.kind.launch")
        .boxed(".torsion.tunnel.Diagnosis.examination")
        .boxed(".torsion.tunnel.Errand.questions")
        .compile_fds(descriptors)?;
    Ok(())
}
