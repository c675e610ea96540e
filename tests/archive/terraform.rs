//! The proof that matters: Terraform runs from what was unpacked.

use std::{fs, future::pending, path::Path, process::Command};

use hashfirst::{
    Payload, Upload, archive,
    provisioner::{Config, Init, InitRequest, InitResult, Job, Modules, Provisioner, Server, Session},
};

use crate::fixtures::*;

struct Echo;

impl Provisioner for Echo {
    async fn init(&mut self, request: InitRequest, _: Job) -> InitResult {
        InitResult::new().modules(request.modules().upload())
    }
}

/// To a provisioner and back, through `init` over dRPC.
async fn carry(upload: &Upload) -> Payload {
    let (near, far) = tokio::net::UnixStream::pair().unwrap();
    tokio::spawn(async { Server::new().serve_connection(far, || Echo).await });
    let init = Init::new("").modules(upload.clone());
    let done = Session::connect(near, Config::new()).init(init, drop, pending::<()>()).await.unwrap();
    let Modules::Memory(payload) = done.modules() else { panic!("no modules came back: {done:?}") };
    payload.clone()
}

fn terraform(workdir: &Workdir, arguments: &str) -> String {
    let is_installed =
        |program: &&str| Command::new(program).env("CHECKPOINT_DISABLE", "1").arg("-help").output().is_ok();
    let mut command = Command::new(["terraform", "tofu"].into_iter().find(is_installed).expect("neither is on PATH"));
    run(command.env("CHECKPOINT_DISABLE", "1").args(arguments.split(' ')).arg("-no-color").current_dir(workdir))
}

/// Commits `nodes` to a new repository, and returns its address as a module source.
fn repository(parent: &Workdir, name: &str, nodes: &[(&str, Node)]) -> String {
    nodes.iter().for_each(|(path, node)| parent.put(Path::new(name).join(path), node));
    for arguments in ["init -q", "add .", "-c user.name=test -c user.email=test@example.com commit -qm module"] {
        let mut git = Command::new("git");
        // A hook that runs the tests would otherwise lend its own repository.
        git.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        run(git.args(arguments.split(' ')).current_dir(parent.at(name)));
    }
    format!("git::file://{}", parent.at(name).display())
}

fn reads(path: &str) -> Node {
    file(&format!(
        "resource \"terraform_data\" \"it\" {{ input = file(\"${{path.module}}/{path}\") }}\n\
         output \"text\" {{ value = terraform_data.it.output }}\n"
    ))
}

fn calls(modules: &[(&str, &str)]) -> Node {
    let blocks: String =
        modules.iter().map(|(name, source)| format!("module \"{name}\" {{ source = \"{source}\" }}\n")).collect();
    let texts: Vec<_> = modules.iter().map(|(name, _)| format!("module.{name}.text")).collect();
    file(&format!("{blocks}output \"text\" {{ value = join(\" \", [{}]) }}\n", texts.join(", ")))
}

#[tokio::test]
#[ignore = "needs Terraform or OpenTofu, and git"]
async fn terraform_applies_from_unpacked_modules_without_their_repositories() {
    let repositories = Workdir::new();
    let inner = repository(&repositories, "inner", &[("main.tf", reads("text")), ("text", file("nested"))]);
    let outer = repository(&repositories, "outer", &[("main.tf", calls(&[("inner", &inner)]))]);
    let mono = repository(&repositories, "mono", &[("sub/main.tf", reads("../text")), ("text", file("beside"))]);
    let nodes =
        [("main.tf", reads("text")), ("real/text", file("linked")), ("dir", link("real")), ("text", link("dir/text"))];
    let linked = repository(&repositories, "linked", &nodes);

    let template = calls(&[("outer", &outer), ("sub", &format!("{mono}//sub")), ("linked", &linked)]);
    let Node::File(template) = template else { unreachable!() };
    let (first, second) = (Workdir::new(), Workdir::new());
    [&first, &second].into_iter().for_each(|workdir| fs::write(workdir.as_ref().join("main.tf"), &template).unwrap());
    assert_eq!(terraform(&first, "get").matches("Downloading").count(), 4);

    let packed = archive::pack(&first).await.unwrap();
    assert_eq!(packed.report(), []);
    archive::unpack(&carry(packed.upload().unwrap()).await, &second).await.unwrap();
    drop((repositories, first));

    assert!(!terraform(&second, "get").contains("Downloading"));
    terraform(&second, "apply -auto-approve -input=false");
    assert!(terraform(&second, "output").contains("\"nested beside linked\""));
}
