//! Changes of brightness, contrast, saturation, hue and lighting, most of them random.

use smallvec::{SmallVec, smallvec};

use crate::engine::prelude::*;
use crate::image::Adjustment;
use crate::ops::random::{Stream, Words};

pub fn definitions() -> Vec<Definition> {
    let ranged = |name, alias, summary, adjustment: fn(f64) -> Adjustment| {
        let build = move |Factors { min_factor, max_factor }| {
            ensure!(
                0.0 <= min_factor && 0.0 <= max_factor,
                "min_factor is {min_factor} and max_factor is {max_factor}, but neither may be negative"
            );
            Ok(Adjust::Ranged(adjustment, [min_factor, max_factor]))
        };
        Definition::new(name, summary, build).aliases(&[alias]).no_gradient()
    };
    vec![
        ranged(
            "_image_random_brightness",
            "_npx__image_random_brightness",
            "Multiplies an image by a random factor.",
            Adjustment::Brightness,
        ),
        ranged(
            "_image_random_contrast",
            "_npx__image_random_contrast",
            "Multiplies the distance of each pixel from the image's mean grey by a random factor.",
            Adjustment::Contrast,
        ),
        ranged(
            "_image_random_saturation",
            "_npx__image_random_saturation",
            "Multiplies the distance of each pixel from its own grey by a random factor.",
            Adjustment::Saturation,
        ),
        ranged(
            "_image_random_hue",
            "_npx__image_random_hue",
            "Adds a random number of turns to the hue of an image.",
            Adjustment::Hue,
        ),
        Definition::new(
            "_image_random_color_jitter",
            "Changes brightness, contrast, saturation and hue by random amounts, in a random order.",
            |jitter| Ok(Adjust::Jitter(jitter)),
        )
        .aliases(&["_npx__image_random_color_jitter"])
        .no_gradient(),
        Definition::new(
            "_image_adjust_lighting",
            "Adds given amounts of the principal components of ImageNet's colours.",
            |Lighting { alpha }| match alpha[..] {
                [first, second, third, ..] => Ok(Adjust::Lighting([first, second, third].map(f64::from))),
                _ => bail!("alpha has {} numbers, but must have 3", alpha.len()),
            },
        )
        .aliases(&["_npx__image_adjust_lighting"]),
        Definition::new(
            "_image_random_lighting",
            "Adds random amounts of the principal components of ImageNet's colours.",
            |Noise { alpha_std }| Ok(Adjust::Noise(alpha_std)),
        )
        .aliases(&["_npx__image_random_lighting"]),
    ]
}

parameters! {
    struct Factors {
        /// The least factor.
        min_factor: f32,
        /// The greatest factor.
        max_factor: f32,
    }
}

parameters! {
    struct Jitter {
        /// How far the factor on the brightness may be from 1.
        brightness: f32,
        /// Likewise for the contrast.
        contrast: f32,
        /// Likewise for the saturation.
        saturation: f32,
        /// How far the hue may move either way, in turns.
        hue: f32,
    }
}

parameters! {
    struct Lighting {
        /// The amount of each of the three components.
        alpha: Tuple<f32>,
    }
}

parameters! {
    struct Noise {
        /// The standard deviation of the amounts.
        alpha_std: f32 = 0.05,
    }
}

enum Adjust {
    Ranged(fn(f64) -> Adjustment, [f32; 2]),
    Jitter(Jitter),
    Lighting([f64; 3]),
    Noise(f32),
}

impl Adjust {
    fn draw(&self, call: &Call) -> Result<SmallVec<[Adjustment; 4]>> {
        let words = || Stream::next(call.device).map(|stream| stream.words_of(0));
        Ok(match *self {
            Self::Ranged(adjustment, [least, most]) => smallvec![adjustment(words()?.uniform(least, most))],
            Self::Jitter(Jitter { brightness, contrast, saturation, hue }) => {
                words()?.color_jitter([brightness, contrast, saturation, hue])
            }
            Self::Lighting(amounts) => smallvec![Adjustment::Lighting(amounts)],
            Self::Noise(deviation) => smallvec![words()?.lighting(deviation)],
        })
    }
}

impl Words {
    /// Changes of brightness, contrast, saturation and hue within these bounds, in a random order.
    pub fn color_jitter(&mut self, bounds: [f32; 4]) -> SmallVec<[Adjustment; 4]> {
        let [brightness, contrast, saturation, hue] = bounds.map(|bound| self.within(bound));
        let all = [
            Adjustment::Brightness(1.0 + brightness),
            Adjustment::Contrast(1.0 + contrast),
            Adjustment::Saturation(1.0 + saturation),
            Adjustment::Hue(hue),
        ];
        let mut wanted: SmallVec<_> =
            (0..4).filter(|&kind| bounds[kind] > 0.0).map(|kind| all[kind]).collect();
        self.shuffle(&mut wanted);
        wanted
    }

    pub fn lighting(&mut self, deviation: f32) -> Adjustment {
        Adjustment::Lighting([deviation; 3].map(|deviation| self.normal(deviation)))
    }
}

impl Operator for Adjust {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.all_same()?;
        let [_, _, channels] = shapes.input_dims(0)?;
        ensure!(matches!(channels, None | Some(1 | 3)), "data must have 1 or 3 channels, on its last axis");
        Ok(())
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (data, adjustments) = (call.inputs[0], self.draw(call)?);
        let output = &mut call.outputs[0];
        output.copy_from(data)?;
        for adjustment in adjustments {
            with_type!(any data.dtype, T => adjustment.apply::<T>(output.data_mut(), data.shape[2]));
        }
        Ok(())
    }

    /// For lighting, which adds a constant. The others have no gradient.
    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        g.set(0, g.head(0))
    }
}
