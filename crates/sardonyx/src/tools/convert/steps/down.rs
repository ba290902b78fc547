//! Writing a node in the previous version of its operator. What is left of the newer one is refused afterwards.

use sardonyx_ir::model::AttributeValue;
use sardonyx_ir::{Name, Result, bail, ensure, error};
use sardonyx_tensor::Tensor;

use super::{HAMMING, Kind, Step, moved};
use crate::tools::conformity::versions;
use crate::tools::emit::{float, given, int, ints, text};

impl Step<'_> {
    pub fn down(mut self) -> Result<()> {
        let (op_type, version) = (self.node.op_type.clone(), self.version);
        let lacks = |what: &str| error!(Unsupported, "before opset {version}, {op_type} has no {what}");
        self.drop_new_defaults();
        match (op_type.as_str(), version) {
            ("Max" | "Min" | "Sum" | "Mean", 8) => {
                let mut shapes = (0..self.node.inputs.len()).map(|input| self.shape(input));
                shapes
                    .all(|shape| shape.is_ok() && shape == self.shape(0))
                    .then_some(())
                    .ok_or_else(|| lacks("broadcasting"))?;
            }
            ("Scan", 9) => bail!(Unsupported, "Scan means something else before opset 9"),
            ("Dropout", 10) | ("BatchNormalization", 14) => {
                self.drop_unused_outputs();
                (self.node.outputs.len() == 1)
                    .then_some(())
                    .ok_or_else(|| lacks("such outputs for training"))?;
            }
            ("Slice", 10) if given(&self.node, 4).is_some() => {
                self.integers(4)?
                    .iter()
                    .all(|&step| step == 1)
                    .then_some(())
                    .ok_or_else(|| lacks("steps"))?;
                self.node.inputs.truncate(4);
            }
            ("Gemm", 11) if given(&self.node, 2).is_none() => self.set_input(2, self.element(0.0)?),
            ("Resize", 11) => self.resize_from_the_corner()?,
            ("Constant", 12) if self.node.attribute("value").is_none() => {
                let value = self.node.outputs.first().and_then(|name| self.around.describe(name).constant());
                let value = value.ok_or_else(|| lacks("such attribute"))?.load()?;
                self.node.attributes.clear();
                self.set("value", value);
            }
            ("Dropout", 12) => {
                let is_training = given(&self.node, 2).is_some() && self.integers(2)? != [0];
                (!is_training).then_some(()).ok_or_else(|| lacks("training mode"))?;
                self.node.inputs.truncate(1);
                self.take("seed");
            }
            ("Resize", 13) => {
                for input in Vec::from_iter((1..=2).filter(|&input| given(&self.node, input).is_none())) {
                    self.set_input(input, self.e.constant(Tensor::vector(Vec::<f32>::new())));
                }
            }
            ("Softmax" | "LogSoftmax" | "Hardmax", 13) => return self.over_the_last_axis(),
            ("QuantizeLinear" | "DequantizeLinear", 13) => {
                self.shape(1)?
                    .iter()
                    .all(|size| *size == 1)
                    .then_some(())
                    .ok_or_else(|| lacks("scale for each channel"))?;
                self.take("axis");
            }
            // The two meanings of a zero differ only if the result is empty.
            ("Reshape", 14) if !self.integers(1).is_ok_and(|sizes| sizes.contains(&0)) => {
                drop(self.take("allowzero"))
            }
            ("Shape", 15) if !self.node.attributes.is_empty() => return self.slice_of_shape(),
            ("RoiAlign", 16) => {
                let mode = self.take("coordinate_transformation_mode");
                (mode == Some("output_half_pixel".into()))
                    .then_some(())
                    .ok_or_else(|| lacks("mode `half_pixel`"))?;
            }
            ("ScatterElements" | "ScatterND", 18)
                if matches!(text(&self.node, "reduction"), Some("max" | "min")) =>
            {
                return Err(lacks("reduction `max` or `min`"));
            }
            ("Pad", 18) if given(&self.node, 3).is_some() => self.pad_every_axis()?,
            ("Split", 18) => self.split_by_sizes()?,
            ("Pad", 19) if text(&self.node, "mode") == Some("wrap") => return Err(lacks("mode `wrap`")),
            ("Resize", 19)
                if text(&self.node, "coordinate_transformation_mode") == Some("half_pixel_symmetric") =>
            {
                return Err(lacks("mode `half_pixel_symmetric`"));
            }
            ("DFT", 20) if given(&self.node, 2).is_none() => self.set("axis", self.resolved(-2)?),
            ("GridSample", 20) => {
                (self.shape(0)?.len() == 4)
                    .then_some(())
                    .ok_or_else(|| lacks("inputs of another rank than 4"))?;
                self.rename_mode(&[("linear", "bilinear"), ("cubic", "bicubic")]);
            }
            ("Mod", 28) if self.dtype(0)?.is_float() && int(&self.node, "fmod") != Some(1) => {
                return Err(lacks("floored remainder of floats"));
            }
            ("Gemm", 29) if self.shape(0)?.len() != 2 => return self.product_of_any_rank(),
            ("HammingWindow", 29) => {
                let is_same = HAMMING.iter().all(|&(name, value)| self.take(name) == Some(value.into()));
                is_same.then_some(()).ok_or_else(|| lacks("coefficients but 25/46 and 21/46"))?;
            }
            ("ScatterElements" | "ScatterND", 29) if text(&self.node, "reduction") == Some("mean") => {
                return Err(lacks("reduction `mean`"));
            }
            ("QuantizeLinear", 21) if given(&self.node, 2).is_some() => drop(self.take("output_dtype")),
            _ => {}
        }
        self.inputs_to_attributes()?;
        if version == 11 {
            self.count_axes_from_the_front()?;
        }
        self.keep()
    }

    /// Removes the attributes that this version brought in, where they ask for what the operator did before.
    fn drop_new_defaults(&mut self) {
        let older =
            versions(&self.node).into_iter().flatten().take_while(|(since, _)| *since < self.version).last();
        self.node.attributes.retain(|own| {
            let is_default = match (own.name.as_str(), &own.value) {
                ("saturate" | "stash_type" | "largest" | "dilation", value) => *value == 1.into(),
                ("left_window_size" | "right_window_size", value) => *value == (-1).into(),
                // Sorting does no harm.
                ("sorted" | "round_mode", _) => true,
                ("dilations", AttributeValue::Ints(all)) => all.iter().all(|&own| own == 1),
                ("mode", value) => *value == "DCR".into(),
                ("reduction", value) => *value == "none".into(),
                ("keep_aspect_ratio_policy", value) => *value == "stretch".into(),
                ("end" | "axis" | "value_int" | "seed", _) => false,
                (_, value) => *value == 0.into(),
            };
            !is_default || older.is_some_and(|(_, names)| names.split(',').any(|name| own.name == name))
        });
    }

    fn inputs_to_attributes(&mut self) -> Result<()> {
        for (input, &(name, kind)) in (1..).zip(moved(&self.node.op_type.clone(), self.version)) {
            if name.is_empty() || given(&self.node, input).is_none() {
                continue;
            }
            let one = |count: usize| {
                if count == 1 { Ok(0) } else { Err(error!(InvalidModel, "`{name}` is not one number")) }
            };
            match kind {
                // No axes mean all of them, unless an attribute that is then refused says otherwise.
                Kind::Ints if name == "axes" && self.integers(input)?.is_empty() => {}
                Kind::Ints => {
                    self.set(name, self.integers(input)?);
                    self.take("noop_with_empty_axes");
                }
                Kind::Int | Kind::ListedInt => {
                    self.set(name, self.integers(input).and_then(|all| Ok(all[one(all.len())?]))?)
                }
                Kind::Floats => {
                    self.set(name, Vec::from_iter(self.numbers(input)?.iter().map(|&x| x as f32)))
                }
                Kind::Float | Kind::Element => {
                    self.set(name, self.numbers(input).and_then(|all| Ok(all[one(all.len())?] as f32))?)
                }
            }
            self.set_input(input, Name::default());
        }
        Ok(())
    }

    /// Negative axes came with opset 11.
    fn count_axes_from_the_front(&mut self) -> Result<()> {
        if let Some(axis @ ..0) = int(&self.node, "axis") {
            self.set("axis", self.resolved(axis)? + i64::from(self.node.op_type == "OneHot"));
        }
        if let Some(axes) = ints(&self.node, "axes") {
            let added = if self.node.op_type == "Unsqueeze" { axes.len() as i64 } else { 0 };
            let resolved = |&axis: &i64| Ok(self.resolved(axis)? + if axis < 0 { added } else { 0 });
            let mut axes = axes.iter().map(resolved).collect::<Result<Vec<i64>>>()?;
            // Old readers expect them in order, which matters to no operator that has them as an attribute here.
            axes.sort_unstable();
            self.set("axes", axes);
        }
        if self.node.op_type == "Slice" && given(&self.node, 3).is_some() {
            let axes =
                self.integers(3)?.into_iter().map(|axis| self.resolved(axis)).collect::<Result<Vec<_>>>()?;
            if axes != self.integers(3)? {
                self.set_input(3, self.e.ints(&axes));
            }
        }
        Ok(())
    }

    fn resize_from_the_corner(&mut self) -> Result<()> {
        let [mode, rounding] = ["mode", "nearest_mode"].map(|name| text(&self.node, name));
        let enlarges = self.numbers(2).is_ok_and(|scales| scales.iter().all(|&scale| scale >= 1.0));
        let is_same = text(&self.node, "coordinate_transformation_mode") == Some("asymmetric")
            && given(&self.node, 3).is_none()
            && (mode == Some("linear") || (mode != Some("cubic") && rounding == Some("floor") && enlarges));
        ensure!(
            is_same,
            Unsupported,
            "before opset 11, Resize takes only scales, with asymmetric coordinates"
        );
        self.node.attributes.retain(|own| own.name == "mode");
        self.node.inputs = vec![self.name(0)?.clone(), self.name(2)?.clone()];
        Ok(())
    }

    /// Before opset 13, these operators work on one axis only if it is the last.
    fn over_the_last_axis(mut self) -> Result<()> {
        let (e, axis, (x, y)) = (self.e, int(&self.node, "axis").unwrap_or(-1), self.ends()?);
        self.set("axis", -1);
        if axis == -1 || self.resolved(axis)? == self.resolved(-1)? {
            return self.keep();
        }
        let (axis, last) = (self.resolved(axis)?, self.resolved(-1)?);
        let swap = Vec::from_iter((0..=last).map(|own| {
            if own == axis {
                last
            } else if own == last {
                axis
            } else {
                own
            }
        }));
        self.node.inputs[0] = e.op_with("Transpose", &[&x], "perm", swap.clone());
        self.set("axis", last);
        e.define(&y, &e.op_with("Transpose", &[&e.add(self.node)], "perm", swap));
        Ok(())
    }

    fn product_of_any_rank(self) -> Result<()> {
        let (e, (mut a, y), mut b) = (self.e, self.ends()?, self.name(1)?.clone());
        let rank = self.shape(0)?.len() as i64;
        if int(&self.node, "transA").unwrap_or(0) != 0 && rank > 1 {
            a = e.op_with(
                "Transpose",
                &[&a],
                "perm",
                Vec::from_iter((0..rank - 2).chain([rank - 1, rank - 2])),
            );
        }
        if int(&self.node, "transB").unwrap_or(0) != 0 {
            b = e.op("Transpose", &[&b]);
        }
        let scaled = |value: Name, factor: &str| match float(&self.node, factor) {
            None | Some(1.0) => Ok(value),
            Some(factor) => self.element(factor.into()).map(|factor| e.op("Mul", &[&value, &factor])),
        };
        let mut result = scaled(e.op("MatMul", &[&a, &b]), "alpha")?;
        if let Some(bias) = given(&self.node, 2) {
            result = e.op("Add", &[&result, &scaled(bias.clone(), "beta")?]);
        }
        e.define(&y, &result);
        Ok(())
    }

    fn slice_of_shape(self) -> Result<()> {
        let (e, (x, y)) = (self.e, self.ends()?);
        let [start, end] = [("start", 0), ("end", i64::MAX)]
            .map(|(name, default)| e.ints(&[int(&self.node, name).unwrap_or(default)]));
        e.define(&y, &e.op("Slice", &[&e.op("Shape", &[&x]), &start, &end]));
        Ok(())
    }

    fn pad_every_axis(&mut self) -> Result<()> {
        let (rank, axes) = (self.shape(0)?.len(), self.integers(3)?);
        // Each place takes its amount from the given ones, or else from a zero after them.
        let resolved = axes.iter().map(|&axis| self.resolved(axis)).collect::<Result<Vec<_>>>()?;
        let source = |place: usize| match resolved.iter().position(|&axis| axis == (place % rank) as i64) {
            Some(at) => (place / rank * axes.len() + at) as i64,
            None => 2 * axes.len() as i64,
        };
        let (e, sources) = (self.e, Vec::from_iter((0..2 * rank).map(source)));
        self.node.inputs[1] = match self.integers(1) {
            Ok(pads) => {
                e.ints(&Vec::from_iter(sources.iter().map(|&at| pads.get(at as usize).copied().unwrap_or(0))))
            }
            Err(_) => e.op(
                "Gather",
                &[&e.op_with("Concat", &[self.name(1)?, &e.ints(&[0])], "axis", 0), &e.ints(&sources)],
            ),
        };
        self.node.inputs.truncate(3);
        Ok(())
    }

    /// With `num_outputs`, the last part may be shorter than the others.
    fn split_by_sizes(&mut self) -> Result<()> {
        if self.take("num_outputs").is_none() {
            return Ok(());
        }
        let (e, parts, axis) = (self.e, self.node.outputs.len() as i64, int(&self.node, "axis").unwrap_or(0));
        let sizes = match self.resolved(axis).and_then(|axis| self.size(0, axis as usize)) {
            Ok(size) => {
                let each = (size + parts - 1) / parts;
                e.ints(&Vec::from_iter((0..parts).map(|part| each.min(size - part * each).max(0))))
            }
            Err(_) => {
                let size = e.op("Gather", &[&e.op("Shape", &[self.name(0)?]), &e.ints(&[axis])]);
                let each = e.op("Div", &[&e.op("Add", &[&size, &e.ints(&[parts - 1])]), &e.ints(&[parts])]);
                let left = e.op("Sub", &[&size, &e.op("Mul", &[&each, &e.ints(&Vec::from_iter(0..parts))])]);
                e.op("Max", &[&e.op("Min", &[&left, &each]), &e.ints(&[0])])
            }
        };
        self.set_input(1, sizes);
        Ok(())
    }
}
