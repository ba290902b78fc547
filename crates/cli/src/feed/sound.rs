//! WAV files, as samples from -1 to 1.

use std::f64::consts::PI;

use hound::{SampleFormat, WavReader};
use sardonyx::model::ValueInfo;
use sardonyx::{DType, Result, Tensor};
use sardonyx_ir::{bail, ensure, error};
use sardonyx_tensor::{try_collect, try_collect_results, try_filled};

use super::Reader;
use super::fit::{dtype_of, sizes_of};
use crate::tensors::cast;

/// The most samples of one channel, before and after resampling.
const MOST_SAMPLES: usize = 1 << 28;

/// The samples of each channel, and their rate.
fn decoded(file: &[u8]) -> Result<(Vec<Vec<f32>>, u32)> {
    let damaged = |cause: hound::Error| match cause {
        hound::Error::IoError(_) => error!(Format, "the sound is cut short"),
        hound::Error::Unsupported => {
            error!(Unsupported, "the sound is neither plain integers nor 32-bit floats")
        }
        _ => error!(Format, "not a readable WAV file: {cause}"),
    };
    let mut reader = WavReader::new(file).map_err(damaged)?;
    let (spec, len) = (reader.spec(), reader.len() as usize);
    ensure!(spec.sample_rate > 0 && len > 0, Format, "the file holds no sound");
    ensure!(len <= file.len(), Format, "the sound is cut short");
    let unit = 0.5f32.powi(i32::from(spec.bits_per_sample) - 1);
    let samples: Vec<f32> = match spec.sample_format {
        SampleFormat::Float => try_collect_results(reader.samples().map(|sample| sample.map_err(damaged)))?,
        SampleFormat::Int => try_collect_results(
            reader.samples::<i32>().map(|sample| sample.map(|x| x as f32 * unit).map_err(damaged)),
        )?,
    };
    let count = usize::from(spec.channels);
    let channel = |first: usize| Ok(try_collect(samples.iter().copied().skip(first).step_by(count))?);
    Ok(((0..count).map(channel).collect::<Result<_>>()?, spec.sample_rate))
}

/// Interpolates with a sinc in a Hann window, which also removes what is too high for the new rate.
fn resampled(samples: &[f32], from: u32, to: u32) -> Result<Vec<f32>> {
    const ZERO_CROSSINGS: usize = 16;
    const STEPS: usize = 1024;
    let stride = f64::from(from) / f64::from(to);
    let (cutoff, len) = (0.97 / stride.max(1.0), (samples.len() as f64 / stride).ceil() as usize);
    ensure!(len <= MOST_SAMPLES, Limit, "at {to} Hz, the sound would have more than {MOST_SAMPLES} samples");
    let filter = Vec::from_iter((0..=ZERO_CROSSINGS * STEPS).map(|step| {
        let angle = (PI * step as f64 / STEPS as f64).max(1e-9);
        cutoff * angle.sin() / angle * (angle / (2 * ZERO_CROSSINGS) as f64).cos().powi(2)
    }));
    let sample = |index: usize| {
        let (centre, reach) = (index as f64 * stride, ZERO_CROSSINGS as f64 / cutoff);
        let near = (centre - reach).ceil() as usize..samples.len().min((centre + reach) as usize + 1);
        let weight = |at: usize| filter[((at as f64 - centre).abs() * cutoff * STEPS as f64 + 0.5) as usize];
        near.map(|at| f64::from(samples[at]) * weight(at)).sum::<f64>() as f32
    };
    Ok(try_collect((0..len).map(sample))?)
}

impl Reader<'_> {
    pub(super) fn sound(&self, file: &[u8], input: &ValueInfo) -> Result<Tensor> {
        let (sizes, (mut channels, own_rate)) = (sizes_of(input).unwrap_or(vec![None; 2]), decoded(file)?);
        // Time is the last axis, unless that is fixed at a few channels.
        let time = sizes.iter().rposition(|size| size.is_none_or(|size| size > 2));
        let has_room = |time: &usize| {
            let others = sizes.iter().enumerate().filter(|(axis, _)| axis != time);
            others
                .filter_map(|(_, size)| *size)
                .try_fold(1usize, usize::checked_mul)
                .is_some_and(|all| (1..=2).contains(&all))
        };
        let Some(time) = time.filter(has_room) else {
            bail!(
                InvalidInput,
                "input {input} has no axes for plain sound; it may take features, such as a spectrogram"
            )
        };
        let stereo = (0..sizes.len()).find(|&axis| sizes[axis] == Some(2));
        let mut steps = vec![format!("{own_rate} Hz")];
        if stereo.is_some() {
            ensure!(
                channels.len() <= 2,
                InvalidInput,
                "input `{}` takes 2 channels, not {}",
                input.name,
                channels.len()
            );
            channels.resize(2, channels[0].clone());
        } else if channels.len() > 1 {
            let mean = |at: usize| channels.iter().map(|own| own[at]).sum::<f32>() / channels.len() as f32;
            steps.push(format!("its {} channels mixed", channels.len()));
            channels = vec![try_collect((0..channels[0].len()).map(mean))?];
        }
        match self.sources.sample_rate {
            Some(rate) if rate != own_rate => {
                channels =
                    channels.iter().map(|own| resampled(own, own_rate, rate)).collect::<Result<_>>()?;
                steps.push(format!("resampled to {rate} Hz"));
            }
            Some(_) => {}
            None => steps[0] += " (see --sample-rate)",
        }
        let (own_len, count) = (channels[0].len(), channels.len());
        let len = sizes[time].unwrap_or(own_len);
        if len != own_len {
            steps.push(format!(
                "{} from {own_len} samples",
                if len < own_len { "cut" } else { "padded with silence" }
            ));
        }
        let dtype = dtype_of(input).unwrap_or(DType::F32);
        ensure!(
            dtype.is_float() || dtype == DType::I16,
            InvalidInput,
            "input `{}` is {dtype}, and sound is floats or int16",
            input.name
        );
        let level = |sample: f32| {
            if dtype == DType::I16 { (sample * 32768.0).round().clamp(-32768.0, 32767.0) } else { sample }
        };
        let mut values = try_filled(0f32, len.saturating_mul(count))?;
        for (index, channel) in channels.iter().enumerate() {
            let (start, stride) = if stereo > Some(time) { (index, count) } else { (index * len, 1) };
            values[start..]
                .iter_mut()
                .step_by(stride)
                .zip(channel)
                .take(len)
                .for_each(|(to, &from)| *to = level(from));
        }
        let shape = Vec::from_iter(
            (0..sizes.len()).map(|axis| if axis == time { len } else { sizes[axis].unwrap_or(1) }),
        );
        let range = if dtype == DType::I16 { "" } else { " from -1 to 1" };
        self.note(format_args!(
            "input `{}` is the sound as {shape:?}{range}: {}",
            input.name,
            steps.join(", ")
        ));
        cast(&Tensor::new(&shape, values)?, dtype)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tone(hertz: f64, rate: u32) -> Vec<f32> {
        (0..rate / 10).map(|at| (2.0 * PI * hertz * f64::from(at) / f64::from(rate)).sin() as f32).collect()
    }

    #[test]
    fn resampling_keeps_low_tones_and_removes_high_ones() {
        for (hertz, from, to, gain) in
            [(440.0, 44_100, 16_000, 1.0), (3000.0, 8000, 22_050, 1.0), (12_000.0, 48_000, 16_000, 0.0)]
        {
            let (got, want) = (resampled(&tone(hertz, from), from, to).unwrap(), tone(hertz, to));
            assert_eq!(got.len(), want.len());
            assert!((100..got.len() - 100).all(|at| (got[at] - gain * want[at]).abs() < 0.005), "{hertz}");
        }
    }
}
