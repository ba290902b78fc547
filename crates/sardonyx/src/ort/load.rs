//! Reading a model, and changing and saving it as the options ask.

use std::path::Path;
use std::sync::Arc;

use sardonyx_ir::model::{
    Attribute, DeclaredDim, Graph, Initializer, Model, TensorType, Type, ValueInfo, canonical_domain,
};
use sardonyx_ir::{Result, ensure, error, unknown_name};
use sardonyx_onnx::{ExternalData, LoadOptions, SaveOptions};

use super::Options;
use super::entries::{self, Setting};
use crate::tools::OptimizeOptions;
use crate::{Bytes, Context, ErrorKind, HandlerGuard, Optimization, Session, SessionOptions, Tensor};

/// The message of a load that its caller's flag ended.
pub(super) const CANCELLED: &str = "loading was cancelled";

/// Where a model comes from.
pub enum Source<'a> {
    /// A file.
    Path(&'a Path),
    /// The contents of a file. Its external data is in the working directory, unless an entry names another folder.
    Bytes(Bytes),
    /// The caller has built it.
    Model(Box<Model>),
}

impl Options {
    /// The session, and what keeps its diagnostics going to the logger.
    pub(super) fn load(&self, source: Source<'_>) -> Result<(Session, Option<HandlerGuard>)> {
        self.check_saved_format()?;
        let (context, guard) = self.context()?;
        let optimization = if self.disables_rewrites { Optimization::None } else { Optimization::All };
        let options =
            SessionOptions::new().threads(self.threads).optimization(optimization).context(&context);
        let options = self.executor.iter().fold(options, SessionOptions::executor);
        let options = self.cancel.iter().fold(options, SessionOptions::cancel_loading);
        let options = entries::apply(&self.entries, options)?;

        let path = if let Source::Path(path) = source { Some(path) } else { None };
        let session = options.load_with(path, |reader| {
            let mut model = self.read(source, reader.clone())?;
            self.fix_sizes(&mut model.graph)?;
            self.replace_initializers(&mut model.graph)?;
            self.seed.into_iter().for_each(|seed| give_seeds(&mut model.graph, &mut (seed as u16)));
            Ok(model)
        });
        let session = session.map_err(|error| match error.kind() {
            ErrorKind::Cancelled if self.is_cancelled_by_flag() => error!(Cancelled, "{CANCELLED}"),
            _ => path.into_iter().fold(error, crate::Error::in_file),
        })?;
        self.save_optimized(session.model(), &context)?;
        Ok((session, guard))
    }

    fn is_cancelled_by_flag(&self) -> bool {
        self.cancel.as_ref().is_some_and(|cancel| cancel.deadline().is_none() && cancel.is_cancelled())
    }

    fn context(&self) -> Result<(Context, Option<HandlerGuard>)> {
        if let Some(context) = &self.context {
            let is_alone = self.custom_operators.is_empty();
            ensure!(
                is_alone,
                Unsupported,
                "a session cannot have both a context and a library of custom operators"
            );
            return Ok((context.clone(), None));
        }
        let context =
            self.custom_operators.iter().fold(crate::context(), |builder, add| add(builder)).build();
        let logger = self.logger.clone();
        let guard = context.diagnostics().add_handler(move |diagnostic| {
            logger.report(diagnostic);
            true
        });
        Ok((context, Some(guard)))
    }

    fn read(&self, source: Source<'_>, mut reader: LoadOptions) -> Result<Model> {
        for (location, contents) in &self.external_files {
            reader = reader.external_file(location, contents.clone())?;
        }
        match source {
            Source::Path(path) => reader.load(path),
            Source::Bytes(bytes) => {
                let folder = self.entries.get(entries::WEIGHTS_FOLDER).map_or(".", String::as_str);
                reader.load_bytes(bytes, Some(Path::new(folder)))
            }
            Source::Model(model) => Ok(*model),
        }
    }

    /// Applies the overrides of free dimensions to the inputs, and to the outputs' axes of the same names.
    fn fix_sizes(&self, graph: &mut Graph) -> Result<()> {
        if self.sizes_by_name.is_empty() && self.sizes_by_denotation.is_empty() {
            return Ok(());
        }
        for (name, size) in self.sizes_by_name.iter().chain(&self.sizes_by_denotation) {
            ensure!(*size >= 0, InvalidInput, "the dimension `{name}` cannot be overridden with {size}");
        }
        let by_name = |axis: &DeclaredDim| {
            self.sizes_by_name.iter().rfind(|own| axis.name().is_some_and(|name| *name == *own.0))
        };
        for input in &mut graph.inputs {
            let (name, denotations) = (input.name.clone(), sardonyx_onnx::axis_denotations(input));
            for (index, axis) in axes(input).enumerate() {
                let is_denoted = |own: &&(String, i64)| {
                    denotations.get(index).is_some_and(|it| it.eq_ignore_ascii_case(&own.0))
                };
                let Some((key, size)) = by_name(axis).or(self.sizes_by_denotation.iter().rfind(is_denoted))
                else {
                    continue;
                };
                let is_free = !matches!(*axis, DeclaredDim::Size(fixed @ 0..) if fixed != *size);
                ensure!(
                    is_free,
                    InvalidInput,
                    "`{key}` is overridden with {size}, but is {axis} in input `{name}`"
                );
                *axis = DeclaredDim::Size(*size);
            }
        }
        for axis in graph.outputs.iter_mut().flat_map(axes) {
            *axis = by_name(axis).map_or(axis.clone(), |&(_, size)| DeclaredDim::Size(size));
        }
        Ok(())
    }

    fn replace_initializers(&self, graph: &mut Graph) -> Result<()> {
        for (name, _) in &self.external_initializers {
            let names = || graph.initializers.iter().map(|own| own.name.as_str());
            names().find(|own| own == name).ok_or_else(|| unknown_name("initializer", name, names()))?;
        }
        for (name, tensor) in self.external_initializers.iter().chain(&self.shared_initializers) {
            let mut namesakes = graph.initializers.iter_mut().filter(|own| own.name == **name);
            namesakes.try_for_each(|own| replace(own, tensor))?;
        }
        Ok(())
    }

    fn check_saved_format(&self) -> Result<()> {
        let Some(path) = &self.optimized_model_path else { return Ok(()) };
        let extension = path.extension().unwrap_or_default();
        if !self
            .entries
            .get(entries::SAVED_FORMAT)
            .map_or(extension, AsRef::as_ref)
            .eq_ignore_ascii_case("ort")
        {
            return Ok(());
        }
        let error =
            error!(Unsupported, "the optimised model cannot be saved in the ORT format").in_file(path);
        Err(error.with_note("Sardonyx reads that format but writes only ONNX: end the file's name in .onnx"))
    }

    fn save_optimized(&self, model: &Model, context: &Context) -> Result<()> {
        let Some(path) = &self.optimized_model_path else { return Ok(()) };
        let mut options = SaveOptions::default();
        if let Some(file) = self.entries.get(entries::SAVED_WEIGHTS_FILE) {
            options = options.external_data(ExternalData::OneFile(file.into()));
        }
        if let Some(least) = Setting::of(&self.entries, entries::SAVED_WEIGHTS_FROM) {
            options = options.size_threshold(least.number()?);
        }
        let optimized = crate::tools::optimize(model, &OptimizeOptions::new().context(context))?;
        sardonyx_onnx::save(&optimized.model, path, &options)
    }
}

/// Gives each random node that has no seed the `next` one. A seed is a `float`, so these are kept small.
fn give_seeds(graph: &mut Graph, next: &mut u16) {
    for node in &mut graph.nodes {
        let is_random =
            node.op_type.starts_with("Random") || ["Bernoulli", "Multinomial"].contains(&&*node.op_type);
        if is_random && canonical_domain(&node.domain).is_empty() && node.attribute("seed").is_none() {
            node.attributes.push(Attribute::new("seed", f32::from(*next)));
            *next = next.wrapping_add(1);
        }
        let bodies = node.attributes.iter_mut().flat_map(|attribute| attribute.value.graphs_mut());
        bodies.for_each(|body| give_seeds(Arc::make_mut(body), next));
    }
}

fn axes(value: &mut ValueInfo) -> std::slice::IterMut<'_, DeclaredDim> {
    match &mut value.r#type {
        Some(Type::Tensor(TensorType { shape: Some(shape), .. })) => shape.iter_mut(),
        _ => Default::default(),
    }
}

fn replace(initializer: &mut Initializer, tensor: &Tensor) -> Result<()> {
    let (name, old) = (&initializer.name, &initializer.value);
    let [old, new] = [(old.dtype(), old.shape()), (tensor.dtype(), tensor.shape())];
    ensure!(
        old == new,
        InvalidInput,
        "initializer `{name}` is {}{:?}, so {}{:?} cannot replace it",
        old.0,
        old.1,
        new.0,
        new.1
    );
    initializer.value = tensor.clone().into();
    Ok(())
}
