//! `pack` and `unpack`.

use std::path::{Path, PathBuf};

use clap::Args;
use hashfirst::archive::{Packer, Unpacker};

use crate::{Exit, one_way::out_parser, output, size, unless};

#[derive(Args)]
pub struct PackArguments {
    /// The folder in which `terraform init` or `terraform get` has run
    workdir: PathBuf,
    /// The tar to write; it is spooled in TMPDIR, and appears only once it is whole
    #[arg(value_parser = out_parser())]
    out: PathBuf,
    /// The largest archive to write [default: 100MiB]
    #[arg(long, value_name = "N", value_parser = size::parse)]
    max_size: Option<u64>,
    /// Instead of failing over --max-size, leave out whole modules, largest first
    #[arg(long)]
    leave_out_to_fit: bool,
    /// The most files, folders and links to look at [default: 250000]
    #[arg(long, value_name = "N")]
    max_entries: Option<u64>,
}

#[derive(Args)]
pub struct UnpackArguments {
    /// The tar to read, plain or gzipped; `-` is stdin
    archive: PathBuf,
    /// The folder whose .terraform/modules is replaced; it is created if need be
    workdir: PathBuf,
    /// Change nothing unless the archive has this SHA-256
    #[arg(long, value_name = "DIGEST")]
    expect: Option<hashfirst::Digest>,
    /// The largest tar to accept, after gzip is undone [default: 2GiB]
    #[arg(long, value_name = "N", value_parser = size::parse)]
    max_size: Option<u64>,
    /// The most entries to accept [default: 250000]
    #[arg(long, value_name = "N")]
    max_entries: Option<u64>,
    /// The most header bytes to accept for one entry [default: 1MiB]
    #[arg(long, value_name = "N", value_parser = size::parse)]
    max_header_size: Option<u64>,
}

pub async fn pack(arguments: PackArguments, mut interrupted: impl Future + Unpin) -> Exit {
    let packer = Packer::new().spool_dir(std::env::temp_dir()).leave_out_to_fit(arguments.leave_out_to_fit);
    let packer = arguments.max_size.into_iter().fold(packer, Packer::max_size);
    let packer = arguments.max_entries.into_iter().fold(packer, Packer::max_entries);
    let packed = unless(&mut interrupted, async { Ok(packer.pack(&arguments.workdir).await) }).await??;
    packed.report().iter().for_each(output::note);
    let Some(upload) = packed.upload() else {
        output::note(format_args!("no downloaded modules to pack in {:?}; nothing was written", arguments.workdir));
        return Ok(());
    };
    let file = unless(interrupted, upload.to_file(&arguments.out)).await?;
    Ok(output::digest_line(file.digest(), &arguments.out)?)
}

pub async fn unpack(arguments: UnpackArguments, interrupted: impl Future) -> Exit {
    let unpacker = Unpacker::new().cancel_on(interrupted);
    let unpacker = arguments.expect.into_iter().fold(unpacker, Unpacker::expected_digest);
    let unpacker = arguments.max_size.into_iter().fold(unpacker, Unpacker::max_size);
    let unpacker = arguments.max_entries.into_iter().fold(unpacker, Unpacker::max_entries);
    let unpacker = arguments.max_header_size.into_iter().fold(unpacker, Unpacker::max_header_size);
    let unpacked = match arguments.archive == Path::new("-") {
        true => unpacker.reader(tokio::io::stdin(), &arguments.workdir).await?,
        false => unpacker.file(&arguments.archive, &arguments.workdir).await?,
    };
    if !unpacked.replaced_modules() {
        output::note("the archive has no modules; .terraform/modules was left alone");
    }
    Ok(())
}
