//! Writing a node in the next version of its operator.

use sardonyx_ir::model::AttributeValue;
use sardonyx_ir::{Name, Result, bail, ensure};
use sardonyx_tensor::Tensor;

use super::{HAMMING, Kind, Step, moved};
use crate::tools::emit::{float, given, int, text};

impl Step<'_> {
    pub fn up(mut self) -> Result<()> {
        let (op_type, version) = (self.node.op_type.clone(), self.version);
        self.take("consumed_inputs");
        match (op_type.as_str(), version) {
            ("Pad", 2) => self.take("paddings").into_iter().for_each(|pads| self.set("pads", pads)),
            ("Concat", 4) => self.set("axis", int(&self.node, "axis").unwrap_or(1)),
            ("Cast" | "Tile", 6) | ("LpPool" | "GlobalLpPool", 2) | ("Scan", 9) => {
                bail!(Unsupported, "{op_type} means something else from opset {version} on")
            }
            ("Upsample", 7) => {
                let scales =
                    ["height_scale", "width_scale"].map(|name| float(&self.node, name).unwrap_or(1.0));
                self.node.attributes.retain(|own| own.name == "mode");
                self.set("scales", vec![1.0, 1.0, scales[0], scales[1]]);
                self.rename_mode(&[("bilinear", "linear")]);
            }
            ("PRelu", 7) if self.shape(1)?.len() == 1 => self.align_second_input(1)?,
            (_, 7) => {
                if let (Some(1), Some(axis)) = (int(&self.node, "broadcast"), int(&self.node, "axis")) {
                    self.align_second_input(axis)?;
                }
                if self.take("broadcast").is_some() {
                    self.take("axis");
                }
                let _ = ["is_test", "output_sequence"].map(|name| self.take(name));
            }
            ("BatchNormalization", 9) if int(&self.node, "spatial") != Some(0) => drop(self.take("spatial")),
            ("Dropout", 10) | ("BatchNormalization", 14) => {
                self.drop_unused_outputs();
                ensure!(
                    self.node.outputs.len() == 1,
                    Unsupported,
                    "its outputs for training change in opset {version}"
                );
            }
            ("Upsample", 10) => self.node.op_type = "Resize".into(),
            ("Scatter", 11) => self.node.op_type = "ScatterElements".into(),
            ("Resize", 11) => return self.resize_as_before(),
            ("Resize", 13) => {
                let mode = text(&self.node, "coordinate_transformation_mode");
                ensure!(
                    mode != Some("tf_half_pixel_for_nn"),
                    Unsupported,
                    "opset 13 has no mode `tf_half_pixel_for_nn`"
                );
                let is_empty = |input| self.size(input, 0) == Ok(0);
                let unused =
                    [mode != Some("tf_crop_and_resize"), given(&self.node, 3).is_some() && is_empty(2)];
                (1..)
                    .zip(unused)
                    .filter(|x| x.1)
                    .for_each(|(input, _)| self.set_input(input, Name::default()));
            }
            ("Softmax" | "LogSoftmax" | "Hardmax", 13) => return self.over_trailing_axes(),
            ("RoiAlign", 16) => self.set("coordinate_transformation_mode", "output_half_pixel"),
            ("Split", 18) if given(&self.node, 1).is_none() => {
                self.set("num_outputs", self.node.outputs.len())
            }
            ("DFT", 20) => self.set("axis", int(&self.node, "axis").unwrap_or(1)),
            ("GridSample", 20) => self.rename_mode(&[("bilinear", "linear"), ("bicubic", "cubic")]),
            ("HammingWindow", 29) => HAMMING.into_iter().for_each(|(name, value)| self.set(name, value)),
            ("GroupNormalization", 21) => self.repeat_for_each_channel()?,
            _ => {}
        }
        for (input, &(name, kind)) in (1..).zip(moved(&op_type, version)) {
            let e = self.e;
            let constant = match (self.take(name), kind) {
                (None, _) => continue,
                (Some(AttributeValue::Ints(values)), Kind::Ints) => e.ints(&values),
                (Some(AttributeValue::Int(value)), Kind::ListedInt) => e.ints(&[value]),
                (Some(AttributeValue::Int(value)), Kind::Int) => e.constant(Tensor::scalar(value)),
                (Some(AttributeValue::Floats(values)), Kind::Floats) => {
                    e.constant(Tensor::vector(values.to_vec()))
                }
                (Some(AttributeValue::Float(value)), Kind::Float) => e.float(value),
                (Some(AttributeValue::Float(value)), Kind::Element) => self.element(value.into())?,
                _ => bail!(
                    Unsupported,
                    "`{name}` becomes an input in opset {version}, so its value must be known"
                ),
            };
            self.set_input(input, constant);
        }
        self.keep()
    }

    pub(super) fn rename_mode(&mut self, names: &[(&str, &str)]) {
        if let Some((_, new)) = names.iter().find(|(old, _)| text(&self.node, "mode") == Some(old)) {
            self.set("mode", *new);
        }
    }

    /// Gives the second input the trailing axes with which NumPy's broadcasting lines it up with `axis` of the first.
    fn align_second_input(&mut self, axis: i64) -> Result<()> {
        let (rank, own) = (self.shape(0)?.len() as i64, self.shape(1)?.len() as i64);
        let axes = Vec::from_iter(own..rank - self.resolved(axis)?);
        if !axes.is_empty() {
            self.node.inputs[1] = self.e.op_with("Unsqueeze", &[&self.node.inputs[1]], "axes", axes);
        }
        Ok(())
    }

    /// Opset 10 takes coordinates from the corner. Its nearest neighbour rounds down when enlarging, and up when shrinking.
    fn resize_as_before(mut self) -> Result<()> {
        let (e, scales) = (self.e, self.name(1)?.clone());
        let known = self.numbers(1).ok();
        self.set("coordinate_transformation_mode", "asymmetric");
        self.set("nearest_mode", "floor");
        self.node.inputs.insert(1, e.constant(Tensor::vector(Vec::<f32>::new())));
        let enlarges = known.is_some_and(|scales| scales.iter().all(|&scale| scale >= 1.0));
        if text(&self.node, "mode").is_none_or(|mode| mode == "nearest") && !enlarges {
            let (mut shrinking, one) = (self.node.clone().with("nearest_mode", "ceil"), e.float(1.0));
            shrinking.inputs[2] = e.op("Min", &[&scales, &one]);
            self.node.inputs[0] = e.add(shrinking);
            self.node.inputs[2] = e.op("Max", &[&scales, &one]);
        }
        self.keep()
    }

    /// Before opset 13, these operators work on all axes from `axis` on together.
    fn over_trailing_axes(mut self) -> Result<()> {
        let (e, axis, (x, y)) = (self.e, int(&self.node, "axis").unwrap_or(1), self.ends()?);
        self.set("axis", -1);
        if axis == -1 || self.shape(0).is_ok_and(|shape| shape.len() as i64 == axis + 1) {
            return self.keep();
        }
        self.node.inputs[0] = e.op_with("Flatten", &[&x], "axis", axis);
        e.define(&y, &e.op("Reshape", &[&e.add(self.node), &e.op("Shape", &[&x])]));
        Ok(())
    }

    /// The scale and bias were given for each group.
    fn repeat_for_each_channel(&mut self) -> Result<()> {
        let (e, groups) = (self.e, int(&self.node, "num_groups").unwrap_or(1).max(1));
        let repeats = e.ints(&[1, self.size(0, 1)? / groups]);
        for input in 1..=2 {
            let column = e.op("Reshape", &[self.name(input)?, &e.ints(&[-1, 1])]);
            self.node.inputs[input] = e.op("Reshape", &[&e.op("Tile", &[&column, &repeats]), &e.ints(&[-1])]);
        }
        Ok(())
    }
}
