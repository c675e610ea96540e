//! What a provisioner does with the two archives of an init.

use std::path::Path;

use hashfirst::{
    BoxError,
    archive::Unpacker,
    provisioner::{InitRequest, Job, LogLevel},
};

/// Afterwards Terraform can run in `workdir` without downloading a module.
pub async fn unpack(request: &InitRequest, job: &Job, workdir: &Path) -> Result<(), BoxError> {
    let unpacker = || Unpacker::new().cancel_on(job.canceled());
    let template = unpacker().template(true).reader(&request.template()[..], workdir).await?;
    job.log(LogLevel::INFO, format!("unpacked {} files of the template", template.files())).await;
    if let Some(modules) = request.modules().upload() {
        let modules = unpacker().upload(&modules, workdir).await?;
        job.log(LogLevel::INFO, format!("unpacked {} files of modules", modules.files())).await;
    }
    Ok(())
}
