//! Turns an ACP prompt into a message, and lists the slash commands that editors offer.

use agent_client_protocol::v1::schema::{
    AvailableCommand, AvailableCommandInput, ContentBlock, EmbeddedResourceResource, UnstructuredCommandInput,
};
use troupe_protocol::{
    command::{COMMANDS, UserCommand},
    conversation::Image,
};
use url::Url;

use crate::{
    failure::{Exit, Result},
    prompt::file_block,
};

/// The text of a message that has only pictures.
pub(super) const PICTURES: &str = "See the attachment.";

pub(super) struct Prompt {
    pub text: String,
    pub pictures: Vec<Image>,
}

/// Links and embedded files are replaced by their names. The files' text is appended.
pub(super) fn read(blocks: Vec<ContentBlock>) -> Result<Prompt> {
    let (mut text, mut files) = (String::new(), String::new());
    let (mut after_text, mut pictures) = (false, Vec::new());
    for block in blocks {
        let is_text = matches!(block, ContentBlock::Text(_));
        let part = match block {
            ContentBlock::Text(block) => block.text,
            ContentBlock::Image(picture) => {
                pictures.push(Image { media_type: picture.mime_type, data: picture.data.into() });
                continue;
            }
            ContentBlock::ResourceLink(link) => name_of(&link.uri),
            ContentBlock::Resource(embedded) => match embedded.resource {
                EmbeddedResourceResource::TextResourceContents(file) => {
                    let name = name_of(&file.uri);
                    files.extend(["\n\n", &file_block(&name, &file.text)]);
                    name
                }
                EmbeddedResourceResource::BlobResourceContents(file)
                    if is_picture(file.mime_type.as_deref()) =>
                {
                    pictures.push(Image {
                        media_type: file.mime_type.unwrap_or_default(),
                        data: file.blob.into(),
                    });
                    name_of(&file.uri)
                }
                // The agent can open it from a cell.
                EmbeddedResourceResource::BlobResourceContents(file) if file.uri.starts_with("file:") => {
                    name_of(&file.uri)
                }
                _ => return Err(unsupported()),
            },
            _ => return Err(unsupported()),
        };
        if text.ends_with(|last: char| !last.is_whitespace()) && !part.starts_with(char::is_whitespace) {
            text.push(if is_text && after_text { '\n' } else { ' ' });
        }
        text += &part;
        after_text = is_text;
    }
    if text.trim().is_empty() {
        if pictures.is_empty() {
            return Err(Exit::Usage.because("the prompt is empty; give it text, a picture or a resource"));
        }
        PICTURES.clone_into(&mut text);
    }
    Ok(Prompt { text: text + &files, pictures })
}

fn is_picture(media_type: Option<&str>) -> bool {
    matches!(media_type, Some("image/png" | "image/jpeg" | "image/gif" | "image/webp"))
}

fn unsupported() -> crate::failure::Failure {
    Exit::Usage.because("a prompt cannot hold sound or binary data; save it as a file and link to that")
}

/// For a local file, its path and any `#lines` suffix. Other URIs are unchanged.
fn name_of(uri: &str) -> String {
    let local = Url::parse(uri).ok().filter(|url| url.scheme() == "file").and_then(|url| {
        let lines = url.fragment().map(|lines| format!("#{lines}")).unwrap_or_default();
        Some(format!("{}{lines}", url.to_file_path().ok()?.to_str()?))
    });
    local.unwrap_or_else(|| uri.to_owned())
}

/// Leaves out `quit`, which editors have, and a bare `skill:`, which the space that editors add after a name would break.
pub(super) fn commands(own: &[UserCommand]) -> Vec<AvailableCommand> {
    let describe = |name: &str, arguments: &str, summary: &str| {
        let hint = (!arguments.is_empty()).then(|| UnstructuredCommandInput::new(arguments));
        AvailableCommand::new(name, summary).input(hint.map(AvailableCommandInput::Unstructured))
    };
    let offered = COMMANDS.iter().filter(|command| command.name != "quit" && !command.name.ends_with(':'));
    let own = own.iter().map(|command| describe(&command.name, &command.arguments, &command.summary));
    offered.map(|command| describe(command.name, command.arguments, command.summary)).chain(own).collect()
}
