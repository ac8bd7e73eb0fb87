//! The labels of an image for detection: a header, and for each object its class, its box and any further numbers.

use crate::error::Result;

/// The least width of an object's labels.
const CLASS_AND_BOX: usize = 5;

/// In shares of the image's width and height, in that order.
#[derive(Clone, Copy)]
pub struct Rectangle {
    pub corner: [f32; 2],
    pub size: [f32; 2],
}

impl Rectangle {
    fn of(object: &[f32]) -> Self {
        Self { corner: [object[1], object[2]], size: [object[3] - object[1], object[4] - object[2]] }
    }

    pub fn area(self) -> f32 {
        self.size[0] * self.size[1]
    }

    pub fn shared_area(self, other: Self) -> f32 {
        let shared = |axis: usize| {
            let end = (self.corner[axis] + self.size[axis]).min(other.corner[axis] + other.size[axis]);
            (end - self.corner[axis].max(other.corner[axis])).max(0.0)
        };
        shared(0) * shared(1)
    }

    pub fn has_center_of(self, other: Self) -> bool {
        (0..2).all(|axis| {
            let center = other.corner[axis] + other.size[axis] / 2.0;
            (self.corner[axis]..self.corner[axis] + self.size[axis]).contains(&center)
        })
    }
}

pub struct Objects {
    pub labels: Vec<f32>,
    header_width: usize,
    object_width: usize,
}

impl Objects {
    /// Leaves out the objects whose boxes are empty, such as those that only pad the labels.
    pub fn new(labels: Vec<f32>) -> Result<Self> {
        let count = labels.len();
        let [header_width, object_width] = labels.first_chunk().unwrap_or(&[0.0; 2]).map(|x| x as usize);
        ensure!(
            (2..=count).contains(&header_width)
                && object_width >= CLASS_AND_BOX
                && (count - header_width).is_multiple_of(object_width),
            "its {count} labels must be the width of their header (2 or more), that of an object (5 or more), the \
             rest of the header, and whole objects; they give widths of {header_width} and {object_width}"
        );
        let mut objects = Self { labels, header_width, object_width };
        objects.retain(|object| object.size[0] > 0.0 && object.size[1] > 0.0);
        Ok(objects)
    }

    pub fn boxes(&self) -> impl ExactSizeIterator<Item = Rectangle> {
        self.labels[self.header_width..].chunks(self.object_width).map(Rectangle::of)
    }

    /// The left, top, right and bottom of each.
    fn edges_mut(&mut self) -> impl Iterator<Item = &mut [f32]> {
        self.labels[self.header_width..]
            .chunks_mut(self.object_width)
            .map(|object| &mut object[1..CLASS_AND_BOX])
    }

    pub fn retain(&mut self, is_kept: impl Fn(Rectangle) -> bool) {
        let mut end = self.header_width;
        for start in (self.header_width..self.labels.len()).step_by(self.object_width) {
            if is_kept(Rectangle::of(&self.labels[start..])) {
                self.labels.copy_within(start..start + self.object_width, end);
                end += self.object_width;
            }
        }
        self.labels.truncate(end);
    }

    pub fn mirror(&mut self) {
        self.edges_mut().for_each(|edges| (edges[0], edges[2]) = (1.0 - edges[2], 1.0 - edges[0]));
    }

    /// Makes the boxes those of a new image that shows `view` of the old one, and cuts them off at its edges.
    pub fn project(&mut self, view: Rectangle) {
        for (at, edge) in self.edges_mut().flat_map(|edges| edges.iter_mut().enumerate()) {
            let share = (*edge - view.corner[at % 2]) / view.size[at % 2];
            *edge = if at < 2 { share.max(0.0) } else { share.min(1.0) };
        }
    }
}
