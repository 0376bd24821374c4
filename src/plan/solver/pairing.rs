//! Which builds of a family go together. Their metadata does not tell: `torchvision` asks for `torch==2.8.0`, which
//! every variant of that release meets, and some companions ask for nothing.

use crate::Channel;
use crate::catalog::builds::{self, Build};
use crate::catalog::family::Family;
use crate::model::variant::Variant;
use crate::plan::Pool;
use crate::plan::releases::Offer;
use crate::rules::package::cuda_of;

/// One offer of a member of a family.
#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    pub name: &'a str,
    pub offer: &'a Offer,
}

pub(super) fn go_together(pool: &Pool, family: &Family, lead: Member, companion: Member) -> bool {
    let has_the_companion = |build: &Build| {
        build.version_of(companion.name) == Some(companion.offer.version.clone().without_local())
    };
    match (lead.offer.build(), companion.offer.build()) {
        (Some(ours), Some(theirs)) => {
            return ours.variant == theirs.variant
                && (ours.channel == Channel::Default) == (theirs.channel == Channel::Default)
                && has_the_companion(ours);
        }
        (None, Some(theirs)) => {
            let is_the_lead = |build: &Build| {
                build.variant == theirs.variant
                    && build.version.release() == lead.offer.version.release()
            };
            if !builds::of(family.lead())
                .any(|build| is_the_lead(build) && has_the_companion(build))
            {
                return false;
            }
        }
        _ => {}
    }
    let is_plain = |member: Member| !member.offer.version.is_local();
    if lead.offer.is_installed() && companion.offer.is_installed()
        || is_plain(lead) && is_plain(companion)
    {
        return true;
    }
    let ours = variants(pool, family, lead);
    let theirs = variants(pool, family, companion);
    ours.is_empty() || theirs.is_empty() || ours.iter().any(|variant| theirs.contains(variant))
}

/// The variants that a release may be. Empty where that is not known, or does not matter.
fn variants(pool: &Pool, family: &Family, member: Member) -> Vec<Variant> {
    if let Some(build) = member.offer.build() {
        return vec![build.variant];
    }
    if member.offer.version.is_local() {
        return Vec::from_iter(Variant::cuda_in(&member.offer.version).map(Variant::Cuda));
    }
    let mut variants = Vec::new();
    for build in builds::of(family.lead()) {
        if build.channel == Channel::Default
            && build.platform == pool.want.platform
            && build.version_of(member.name).as_ref() == Some(&member.offer.version)
            && !build
                .facts()
                .one_variant
                .iter()
                .any(|name| name == member.name)
        {
            variants.push(build.variant);
        }
    }
    // What is installed under the default build's number may have been built elsewhere.
    if member.offer.is_installed()
        && !variants.contains(&Variant::built_with(
            pool.installed(member.name).and_then(cuda_of),
        ))
    {
        variants.clear();
    }
    variants
}
